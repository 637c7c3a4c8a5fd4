package servicebus

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/testserver"
	"github.com/millrace/millrace/queue"
)

func requireMissing(t *testing.T, name string, options Options) {
	t.Helper()
	if options.MustExist = true; options.ConnectionString == "" {
		options.ConnectionString = testserver.ServiceBus(t)
	}
	_, err := Open(bounded(t), name, &options)
	require.ErrorIs(t, err, queue.ErrNoQueue)
}

func TestExistence(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"MustExistCreatesNothing": func(t *testing.T) {
			name, topic := newName(), create(t, Options{Subscription: "a"}).target.path
			for _, rule := range []string{"RootManageSharedAccessKey", "Send", "Listen", "SendListen"} {
				requireMissing(t, name, Options{ConnectionString: as(t, rule)})
				open(t, topic, Options{ConnectionString: as(t, rule), Subscription: "a", MustExist: true})
				if rule != "Send" {
					requireMissing(t, topic, Options{ConnectionString: as(t, rule), Subscription: "typo"})
				}
			}
			requireMissing(t, name, Options{})
		},
		"DeleteRemovesAQueue": func(t *testing.T) {
			q := create(t, Options{})
			send(t, q, text("job"))
			for range 2 {
				require.NoError(t, q.Delete(bounded(t)))
			}
			requireMissing(t, q.target.path, Options{})
		},
		"DeleteLeavesOtherSubscribersTheirTopic": func(t *testing.T) {
			ours := create(t, Options{Subscription: "ours"})
			theirs := open(t, ours.target.path, Options{Subscription: "theirs"})
			ids := send(t, ours, text("job"))
			require.NoError(t, ours.Delete(bounded(t)))
			requireMissing(t, ours.retries.path, Options{})
			require.Equal(t, ids[0], receive(t, theirs).ID)

			require.NoError(t, theirs.Delete(bounded(t)))
			requireMissing(t, ours.target.path, Options{Topic: true})
		},
		"DeleteNeedsManage": func(t *testing.T) {
			q := open(t, create(t, Options{}).target.path, Options{ConnectionString: as(t, "SendListen")})
			requireRefusal(t, q.Delete(bounded(t)), "Manage")
		},
	})
}
