package servicebus

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// pause is a fault's length: longer than a receive's wait for an empty queue.
const pause = "&ms=4000"

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for ctx := bounded(t); !done(); time.Sleep(20 * time.Millisecond) {
		require.NoError(t, ctx.Err(), "gave up waiting until %s", what)
	}
}

func subscriptionPath(q *Queue) string { return q.target.path + "/subscriptions/" + q.sources[1].path }

func TestSilence(t *testing.T) {
	tests := map[string]func(*testing.T){
		"WalkOutlastsAStall": func(t *testing.T) {
			q := create(t, Options{})
			buryMany(t, q, 3)
			inject(t, q.target.path, "stall&ms=5000")
			redrive(t, q, 3)
		},
		"PurgeOutlastsTheStandardTiersCredits": func(t *testing.T) {
			q := create(t, Options{ConnectionString: standardTier(t)})
			for range 6 {
				require.NoError(t, retry.Do(bounded(t), func(ctx context.Context) error { return q.Send(ctx, make([]queue.Message, 400))[0].Err }))
			}
			requireCounts(t, q, [3]int{2400, 0, 0})
			require.NoError(t, q.Purge(bounded(t)))
			requireCounts(t, q, [3]int{})
		},
		"AnotherWorkersJobIsNoError": func(t *testing.T) {
			q := create(t, Options{})
			send(t, q, text("job"))
			receive(t, q)
			requireNothing(t, open(t, q.target.path, Options{}))
		},
	}
	for name, entity := range map[string]Entity{"Plain": {}, "Sessions": {Sessions: true}, "Partitions": {Partitioned: true}} {
		tests["ThrottledReceiveIsAnError"+name] = func(t *testing.T) {
			q := create(t, Options{Entity: entity})
			requireNothing(t, q)
			other := open(t, q.target.path, Options{})
			inject(t, q.target.path, "stall&ms=60000")
			send(t, other, text("job"))
			inject(t, q.target.path, "throttle&ms=60000")
			_, err := tryReceive(t, q)
			require.ErrorContains(t, err, "throttling")
			assert.False(t, queue.IsPermanent(err))
		}
		tests["ReceiveOutlastsAStall"+name] = func(t *testing.T) {
			q := create(t, Options{Entity: entity})
			send(t, q, queue.Message{NotBefore: time.Now().Add(time.Hour)}, text("job"))
			inject(t, q.target.path, "stall"+pause)
			deliveries, err := tryReceive(t, q)
			require.NoError(t, err)
			assert.Len(t, deliveries, 1)
		}
		tests["PurgeOutlastsAStall"+name] = func(t *testing.T) {
			q := create(t, Options{Entity: entity})
			messages := make([]queue.Message, 40)
			for i := range 20 {
				messages[i].NotBefore = time.Now().Add(time.Hour)
			}
			send(t, q, messages...)
			inject(t, q.target.path, "stall"+pause)
			require.NoError(t, q.Purge(bounded(t)))
			requireCounts(t, q, [3]int{})
		}
		tests["PurgeSaysWhatIsLeft"+name] = func(t *testing.T) {
			q := create(t, Options{Entity: entity})
			send(t, q, text("job"))
			inject(t, q.target.path, "stall&ms=60000")
			require.ErrorContains(t, q.Purge(bounded(t)), "at least 1 ")
		}
	}
	sideBySide(t, tests)
}

func TestUnreadSettings(t *testing.T) {
	// openBlind opens a second queue on owner's entities while their settings are refused as busy.
	openBlind := func(t *testing.T, owner *Queue, options Options) *Queue {
		inject(t, owner.target.path, "busy-admin&ms=120000")
		return open(t, owner.target.path, options)
	}
	sideBySide(t, map[string]func(*testing.T){
		"OpenWaitsForABusyService": func(t *testing.T) {
			name := create(t, ordered()).target.path
			inject(t, name, "busy-admin&ms=3500")
			send(t, open(t, name, Options{}), inGroup("g", "job"))
		},
		"SendWaitsForThem": func(t *testing.T) {
			owner := create(t, Options{Subscription: "a", Entity: Entity{Sessions: true}})
			q := openBlind(t, owner, Options{Subscription: "a"})
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			for _, sent := range q.Send(ctx, []queue.Message{text("job"), inGroup("g", "job")}) {
				require.Error(t, sent.Err)
				assert.False(t, queue.IsPermanent(sent.Err))
			}
			inject(t, owner.target.path, "busy-admin&ms=0")
			send(t, q, text("job"), inGroup("g", "job"))
			requireCounts(t, owner, [3]int{2, 0, 0})
		},
		"TheyAreReadAgain": func(t *testing.T) {
			owner := create(t, Options{Entity: Entity{LockDuration: 2 * time.Minute}})
			q := openBlind(t, owner, Options{})
			inject(t, owner.target.path, "busy-admin&ms=0")
			eventually(t, "the settings are known", func() bool { return q.target.known.Load() != nil })
			send(t, owner, text("job"))
			assert.Equal(t, 2*time.Minute, receive(t, q).Lease)
		},
		"ProducerWithoutManageReachesSessions": func(t *testing.T) {
			topic, plain := create(t, Options{Subscription: "a", Entity: Entity{Sessions: true}}), create(t, ordered())
			send(t, open(t, topic.target.path, Options{ConnectionString: as(t, "Send"), Subscription: "a"}), text("job"))
			send(t, open(t, topic.target.path, Options{ConnectionString: as(t, "Send"), Topic: true}), text("job"))
			send(t, open(t, topic.target.path, Options{}), text("job"))
			requireCounts(t, topic, [3]int{3, 0, 0})
			send(t, open(t, plain.target.path, Options{ConnectionString: as(t, "Send")}), text("a"), text("b"))
			requireCounts(t, plain, [3]int{2, 0, 0})
		},
		"ProducerStartsBeforeItsTopic": func(t *testing.T) {
			for _, rule := range []string{"Send", "SendListen"} {
				name := newName()
				producer := open(t, name, Options{ConnectionString: as(t, rule), Subscription: "a"})
				require.ErrorIs(t, trySend(t, producer, text("job")), queue.ErrNoQueue)
				worker := open(t, name, Options{Subscription: "a"})
				assert.Equal(t, send(t, producer, text("job"))[0], receive(t, worker).ID)
			}
		},
		"MissingSubscriptionIsSeenWithoutManage": func(t *testing.T) {
			q := open(t, create(t, Options{Topic: true}).target.path, Options{ConnectionString: as(t, "SendListen"), Subscription: "a"})
			require.ErrorContains(t, trySend(t, q, text("job")), "would drop the job")
		},
		"IncompleteCountsAreUnknown": func(t *testing.T) {
			q := create(t, Options{Subscription: "a"})
			for _, path := range []string{subscriptionPath(q), q.retries.path, q.target.path} {
				omissions := []string{"CountDetails", "content", "CreatedAt"}
				if strings.Contains(path, "/") {
					omissions = append(omissions, "MessageCount", "d2p1:ActiveMessageCount")
				}
				for _, element := range omissions {
					inject(t, path, "omit&xml="+element)
					counts, err := q.Counts(bounded(t))
					require.NoError(t, err, "%s without %s", path, element)
					assert.Zero(t, counts, "%s without %s", path, element)
					check(t, q)
				}
				inject(t, path, "omit")
			}
		},
		"IncompleteSettingsAreNotBelieved": func(t *testing.T) {
			owner := create(t, ordered())
			for _, element := range []string{"content", "QueueDescription"} {
				inject(t, owner.target.path, "omit&xml="+element)
				q := open(t, owner.target.path, Options{})
				inject(t, owner.target.path, "omit")
				send(t, q, inGroup("g", "job"))
			}
		},
	})
}
