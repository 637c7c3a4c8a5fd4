package servicebus

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/proxy"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
)

type letter struct{ Name string }

func (letter) Execute(context.Context) error { return nil }

// enqueueLosingTheReply enqueues jobs through a network that loses the reply to their first send.
func enqueueLosingTheReply(t *testing.T, q *Queue, jobs []job.Job, options ...producer.Option) (ids []string) {
	network, err := proxy.Start(brokerHost(t), nil)
	require.NoError(t, err)
	t.Cleanup(func() { network.Close() })
	far := open(t, q.target.path, Options{ConnectionString: strings.Replace(broker(t), brokerHost(t), network.Address(), 1)})
	// One job has run already, so the link is open and the next reply is the send's.
	send(t, far, text("first"))
	ack(t, q, receive(t, q))

	network.Break(proxy.LoseReplies)
	connections := network.Connections()
	done := make(chan struct{})
	go func() {
		defer close(done)
		results, err := producer.New(far, nil).EnqueueAll(bounded(t), jobs, options...)
		assert.NoError(t, err)
		for _, result := range results {
			ids = append(ids, result.ID)
		}
	}()
	eventually(t, "the producer connects again", func() bool { return network.Connections() > connections })
	network.Break(proxy.None)
	<-done
	return ids
}

func TestLostReplyToASend(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"DuplicateDetectionKeepsAGroupWhole": func(t *testing.T) {
			q := create(t, Options{Entity: Entity{Sessions: true, DuplicateWindow: time.Minute}})
			for _, id := range enqueueLosingTheReply(t, q, []job.Job{letter{"A"}, letter{"B"}}, producer.Group("g")) {
				d := receive(t, q)
				assert.Equal(t, id, d.ID)
				ack(t, q, d)
			}
			requireCounts(t, q, [3]int{})
		},
		"BothCopiesHaveOneID": func(t *testing.T) {
			q := create(t, Options{})
			ids := enqueueLosingTheReply(t, q, []job.Job{letter{"A"}})
			assert.Equal(t, []string{ids[0], ids[0]}, []string{receive(t, q).ID, receive(t, q).ID})
		},
	})
}

func TestARefusedJobHoldsBackTheRestOfItsGroup(t *testing.T) {
	t.Parallel()
	q := create(t, Options{Entity: Entity{Sessions: true}})
	a, b := producer.Group("a"), producer.Group("b")
	results, _ := producer.New(q, nil).EnqueueAll(bounded(t), []job.Job{
		producer.WithOptions(letter{"first"}, a),
		producer.WithOptions(letter{"refused"}, a, producer.Header("long", strings.Repeat("x", 40_000))),
		producer.WithOptions(letter{"behind it"}, a),
		producer.WithOptions(letter{"of another group"}, b),
	})
	require.NoError(t, results[0].Err)
	require.ErrorContains(t, results[1].Err, "header")
	require.ErrorContains(t, results[2].Err, "to keep its group in order")
	require.NoError(t, results[3].Err)
}
