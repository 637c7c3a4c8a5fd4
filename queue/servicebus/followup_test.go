package servicebus

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/strategy"
)

func local(m queue.Message) queue.Message {
	m.Local = true
	return m
}

// twoSubscriptions opens two subscriptions of one new topic.
func twoSubscriptions(t *testing.T, entity Entity) (ours, theirs *Queue) {
	ours = create(t, Options{Subscription: "ours", Entity: entity})
	return ours, open(t, ours.target.path, Options{Subscription: "theirs", Entity: entity})
}

// order is a job whose follow-up is a letter.
type order struct{ followUp consumer.FollowUp }

func (o *order) Execute(ctx context.Context) error {
	return o.followUp.Then(ctx, letter{"thanks"})
}

// numbered is a grouped job that has one follow-up, in the same group and with the same number.
type numbered struct {
	N        int
	FollowUp bool
	run      func(numbered)
}

func (n *numbered) Execute(ctx context.Context) error {
	if n.run(*n); n.FollowUp {
		return nil
	}
	return consumer.Then(ctx, &numbered{N: n.N, FollowUp: true}, producer.Group("g"))
}

// runOrder enqueues an order on the topic, and runs it on the worker's subscription.
func runOrder(t *testing.T, topic, worker *Queue, followUp consumer.FollowUp) {
	var jobs job.Registry
	job.RegisterFactory(&jobs, func() *order { return &order{followUp} })
	_, err := producer.New(topic, nil).Enqueue(bounded(t), &order{})
	require.NoError(t, err)
	result, err := consumer.New(worker, &jobs, nil).One(bounded(t), strategy.Forever(strategy.Simple(1, minWait)))
	require.NoError(t, err)
	require.Equal(t, consumer.Succeeded, result)
}

func TestFollowUps(t *testing.T) {
	tests := map[string]func(*testing.T){
		"ThenStaysInTheSubscriptionAndNeedsNoRightOnTheTopic": func(t *testing.T) {
			ours, theirs := twoSubscriptions(t, Entity{})
			worker := open(t, ours.target.path, Options{ConnectionString: as(t, "Subscriber"), Subscription: "ours"})
			requireRefusal(t, trySend(t, worker, text("job")), "credential was refused")
			runOrder(t, ours, worker, consumer.FollowUp{})
			assert.Contains(t, string(receive(t, worker).Body), "thanks")
			requireCounts(t, theirs, [3]int{1, 0, 0}) // its own copy of the order
		},
		"NamingTheTopicReachesEverySubscription": func(t *testing.T) {
			ours, theirs := twoSubscriptions(t, Entity{})
			runOrder(t, ours, ours, consumer.FollowUp{Queue: ours})
			requireCounts(t, ours, [3]int{1, 0, 0})
			requireCounts(t, theirs, [3]int{2, 0, 0})
		},
		"MixedSendIsNotRepeatedWhenSessionsAreDiscovered": func(t *testing.T) {
			ours, theirs := twoSubscriptions(t, Entity{Sessions: true})
			blind := open(t, ours.target.path, Options{ConnectionString: as(t, "Send"), Subscription: "ours"})
			send(t, blind, text("all"), local(text("ours")))
			requireCounts(t, ours, [3]int{2, 0, 0})
			requireCounts(t, theirs, [3]int{1, 0, 0})
		},
		"RefusalByTheTopicSparesTheLocalMessages": func(t *testing.T) {
			ours, _ := twoSubscriptions(t, Entity{})
			worker := open(t, ours.target.path, Options{ConnectionString: as(t, "Subscriber"), Subscription: "ours"})
			results := worker.Send(bounded(t), []queue.Message{text("a"), local(text("b")), text("c"), local(text("d"))})
			requireRefusal(t, results[0].Err)
			requireRefusal(t, results[2].Err)
			require.NoError(t, errors.Join(results[1].Err, results[3].Err))
			assert.ElementsMatch(t, []string{results[1].ID, results[3].ID}, []string{receive(t, ours).ID, receive(t, ours).ID})
		},
		"TopicAloneHasNoConsumersOfItsOwn": func(t *testing.T) {
			ours := create(t, Options{Subscription: "ours"})
			for _, options := range []Options{{Topic: true}, {}} {
				requireRefusal(t, trySend(t, open(t, ours.target.path, options), local(text("job"))), "through a subscription")
			}
			requireCounts(t, ours, [3]int{})
		},
		"QueueTakesThemInOrderWithTheRest": func(t *testing.T) {
			q := create(t, ordered())
			for _, id := range send(t, q, inGroup("g", "1"), local(inGroup("g", "2")), inGroup("g", "3")) {
				d := receive(t, q)
				assert.Equal(t, id, d.ID)
				ack(t, q, d)
			}
		},
		"NewRetryQueueDetectsDuplicatesIfTheTopicDoes": func(t *testing.T) {
			topic := create(t, Options{Topic: true, Entity: Entity{DuplicateWindow: time.Minute}})
			q := open(t, topic.target.path, Options{Subscription: "ours"})
			for range 2 {
				send(t, q, local(queue.Message{DedupID: "once"}))
			}
			requireCounts(t, q, [3]int{1, 0, 0})
			assert.Empty(t, check(t, q))

			old := open(t, topic.target.path, Options{Subscription: "old", RetryQueue: create(t, Options{}).target.path})
			assert.Contains(t, check(t, old), "has no duplicate detection")
		},
		"RepeatIsDroppedWhereOnlyTheRetryQueueIsPartitioned": func(t *testing.T) {
			topic := create(t, Options{Topic: true})
			q := open(t, topic.target.path, Options{Subscription: "ours", Entity: Entity{Partitioned: true, Sessions: true, DuplicateWindow: time.Minute}})
			for i := range 2 {
				send(t, q, local(queue.Message{DedupID: "once", Expires: time.Now().Add(time.Duration(i+1) * time.Hour)}))
			}
			requireCounts(t, q, [3]int{1, 0, 0})
		},
		"GroupInBothPlacesRunsOneAtATime": func(t *testing.T) {
			q := create(t, Options{Subscription: "ours", Entity: Entity{Sessions: true}})
			rival := open(t, q.target.path, Options{Subscription: "ours"})
			send(t, q, inGroup("g", "parent"))
			parent := receive(t, q)
			send(t, q, local(inGroup("g", "first")), local(inGroup("g", "second")))
			requireNothing(t, rival)
			ack(t, q, parent)
			require.NoError(t, q.Close())

			first := receive(t, rival)
			assert.Equal(t, "first", string(first.Body))
			q = open(t, q.target.path, Options{Subscription: "ours"})
			send(t, q, inGroup("g", "published"))
			requireNothing(t, q)
			fail(t, rival, first, time.Hour) // a follow-up that waits for its retry holds the group too
			requireNothing(t, q)
		},
		"WorkersNeverOverlapAGroupsJobsAndFollowUps": func(t *testing.T) {
			const steps = 12
			q := create(t, Options{Subscription: "ours", Entity: Entity{Sessions: true}})
			var running atomic.Int32
			ran := make(chan numbered, 2*steps)
			var jobs job.Registry
			job.RegisterFactory(&jobs, func() *numbered {
				return &numbered{run: func(n numbered) {
					assert.EqualValues(t, 1, running.Add(1), "two jobs of the group ran at once")
					time.Sleep(minWait)
					running.Add(-1)
					ran <- n
				}}
			})
			for i := range steps {
				_, err := producer.New(q, nil).Enqueue(bounded(t), &numbered{N: i}, producer.Group("g"))
				require.NoError(t, err)
			}
			ctx, stop := context.WithCancel(bounded(t))
			var workers sync.WaitGroup
			defer workers.Wait()
			defer stop()
			for range 3 {
				worker := consumer.New(open(t, q.target.path, Options{Subscription: "ours"}), &jobs, nil)
				workers.Go(func() { assert.NoError(t, worker.Run(ctx)) })
			}
			next := map[bool]int{}
			for range 2 * steps {
				select {
				case n := <-ran:
					assert.Equal(t, next[n.FollowUp], n.N, "follow-up: %v", n.FollowUp)
					next[n.FollowUp]++
				case <-ctx.Done():
					require.FailNow(t, "some jobs never ran", "%v", next)
				}
			}
		},
	}

	for name, entity := range map[string]Entity{
		"Plain":              {},
		"Sessions":           {Sessions: true},
		"Partitions":         {Partitioned: true},
		"PartitionsSessions": {Partitioned: true, Sessions: true},
	} {
		for suffix, window := range map[string]time.Duration{"": 0, "DuplicateDetection": time.Minute} {
			tests["MessagesArriveWhole"+name+suffix] = func(t *testing.T) {
				entity := entity
				entity.DuplicateWindow = window
				testLocalMessages(t, entity)
			}
		}
	}
	sideBySide(t, tests)
}

func testLocalMessages(t *testing.T, entity Entity) {
	ours, theirs := twoSubscriptions(t, entity)
	now := time.UnixMilli(time.Now().UnixMilli())
	largest := queue.Message{DedupID: "largest"}
	largest.Body = make([]byte, ours.Limits().MessageBytes-ours.Size(&largest))
	want := map[string]queue.Message{
		"named":    local(queue.Message{ID: "named", DedupID: "send-1", Body: []byte("job"), Headers: map[string]string{"tenant": "7"}}),
		"delayed":  local(queue.Message{DedupID: "delayed", NotBefore: now.Add(2 * time.Second)}),
		"expiring": local(queue.Message{DedupID: "expiring", Expires: now.Add(time.Hour)}),
		"largest":  local(largest),
	}
	if entity.Sessions {
		want["grouped"] = local(queue.Message{DedupID: "grouped", Group: "g"})
	}
	messages := slices.Collect(maps.Values(want))
	ids := send(t, ours, messages...)
	assert.ElementsMatch(t, slices.Collect(maps.Keys(want)), ids)
	if entity.DuplicateWindow > 0 {
		assert.Equal(t, ids, send(t, ours, messages...))
	}
	largest.Body = append(largest.Body, 0)
	require.ErrorIs(t, trySend(t, ours, local(largest)), queue.ErrTooLarge)
	requireCounts(t, theirs, [3]int{})

	for range ids {
		d := receive(t, ours)
		m, ok := want[d.ID]
		require.True(t, ok, "%q came twice", d.ID)
		delete(want, d.ID)
		assert.Equal(t, string(m.Body), string(d.Body))
		assert.Equal(t, []any{m.Headers, m.Group, m.Expires}, []any{d.Headers, d.Group, d.Expires})
		assert.False(t, time.Now().Before(m.NotBefore), "it came early")
		ack(t, ours, d)
	}
	requireCounts(t, ours, [3]int{})
	requireCounts(t, theirs, [3]int{})
}
