package sqs

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/strategy"
)

func (f *fixture) openWithPolicy(maxReceiveCount string) *Queue {
	f.create(f.deadName, map[string]string{"FifoQueue": "true"})
	f.createWithPolicy(f.name, f.deadName, maxReceiveCount)
	return f.open()
}

func TestHeldRetriesSpendNothingOfTheRedrivePolicy(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.openWithPolicy("2")
	f.sendGroup(q, "g", 1)
	var jobs job.Registry
	job.RegisterFunc(&jobs, "HelloWho", func(context.Context, json.RawMessage) error { return errors.New("boom") })
	rule := behavior.RequeueUntil(5, behavior.ActionDeadLetter, strategy.None())
	require.NoError(t, consumer.New(q, &jobs, &consumer.Options{FailedJob: rule, Logger: f.logger}).Drain(t.Context()))

	letters := f.dead(q)
	require.Len(t, letters, 1)
	assert.Equal(t, bury(nil).Cause, letters[0].Cause)
	assert.Equal(t, 5, letters[0].Failures)
}

func TestBudgetCutShortByTheRedrivePolicyKeepsItsReason(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	id := f.sendGroup(f.openWithPolicy("3"), "g", 1)[0]
	f.state = newState(t)
	for range 3 {
		q := f.open()
		s := bury(f.receive(q))
		s.Action, s.History.Failures = queue.Release, s.Delivery.Failures+1
		f.settle(q, s)
		require.NoError(t, q.Close())
	}

	letters := f.dead(f.open())
	require.Len(t, letters, 1)
	assert.Equal(t, queue.Cause{Job: "HelloWho", Class: queue.FailedJob, Reason: "cut short by the queue's maxReceiveCount of 3: boom"}, letters[0].Cause)
	assert.Equal(t, []string{id, "g"}, []string{letters[0].ID, letters[0].Group})
	assert.Equal(t, 3, letters[0].Failures)
	assert.Contains(t, f.log.String(), "maxReceiveCount")
	f.requireHolds(f.name, 0)
}

func TestDelayedRetryWithNoSecondReceiveSaysWhy(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.openWithPolicy("1")
	f.send(q, queue.Message{Body: []byte(hello)})
	f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Release, Delay: time.Hour})
	early := f.receive(q)
	f.settle(q, queue.Settlement{Delivery: early, Action: queue.Bounce, Delay: time.Until(early.NotBefore)})
	letters := f.dead(q)
	require.Len(t, letters, 1)
	assert.Equal(t, queue.Cause{Job: "HelloWho", Class: queue.External, Reason: "cut short by the queue's maxReceiveCount of 1"}, letters[0].Cause)
}

func TestWaitInPlacePastTheRetentionEndsAsADeadLetter(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.open()
	id := f.send(q, queue.Message{Body: []byte(hello), Group: "g"})
	old := func() *queue.Delivery {
		d := f.receive(q)
		receiptOf(d).sent = d.Enqueued.Add(-maxRetention + 3*time.Hour)
		return d
	}
	f.settle(q, queue.Settlement{Delivery: old(), Action: queue.Release, Delay: time.Second})
	assert.Nil(t, f.url(f.deadName), "a short wait still fits")

	f.settle(q, queue.Settlement{Delivery: old(), Action: queue.Release, Delay: 4 * time.Hour})
	letters := f.dead(q)
	require.Len(t, letters, 1)
	assert.Equal(t, id, letters[0].ID)
	assert.Contains(t, letters[0].Reason, "MessageRetentionPeriod")
	f.requireHolds(f.name, 0)
}

func TestNoHopOutlastsAShortRetention(t *testing.T) {
	later := queue.Message{Body: []byte(hello), NotBefore: time.Now().Add(5 * time.Hour)}
	t.Run("standard", func(t *testing.T) {
		f := parallelFixture(t, "")
		f.create(f.name, map[string]string{"MessageRetentionPeriod": "600"})
		endpoint, delay := f.lastField("SendMessageBatch", "DelaySeconds")
		q := f.openAt(endpoint)
		m := queue.Message{Body: []byte(hello), NotBefore: time.Now().Add(12 * time.Minute)}
		f.send(q, m)
		assert.Equal(t, 300, delay())
		entry, _ := q.entry(&m, &content{})
		assert.Contains(t, *entry.MessageAttributes["millrace"].StringValue, "nb=")
	})
	t.Run("FIFO", func(t *testing.T) {
		f := parallelFixture(t, ".fifo")
		f.create(f.name, map[string]string{"FifoQueue": "true", "MessageRetentionPeriod": "3600"})
		endpoint, hidden := f.lastField("ChangeMessageVisibilityBatch", "VisibilityTimeout")
		q := f.openAt(endpoint)
		hop := func(d *queue.Delivery) {
			f.settle(q, queue.Settlement{Delivery: d, Action: queue.Bounce, Delay: time.Until(d.NotBefore)})
		}
		id := f.send(q, later)
		old := f.receive(q)
		receiptOf(old).sent = old.Enqueued.Add(-45 * time.Minute)
		hop(old)

		fresh := f.receive(q)
		assert.Equal(t, id, fresh.ID)
		assert.NotEqual(t, id, *raw(fresh).MessageId, "only a copy starts the retention again")
		hop(fresh)
		assert.InDelta(t, 1700, hidden(), 101)
	})
}

func TestConsumerEndsAJobThatSQSWouldNotLetWait(t *testing.T) {
	for setting, delay := range map[string]time.Duration{"maxReceiveCount": 7 * time.Hour, "MessageRetentionPeriod": time.Hour} {
		for _, throttled := range []string{"nothing", "SendMessageBatch", "DeleteMessageBatch"} {
			t.Run(setting+"/"+throttled, func(t *testing.T) {
				f := parallelFixture(t, ".fifo")
				f.create(f.deadName, map[string]string{"FifoQueue": "true"})
				if setting == "maxReceiveCount" {
					f.createWithPolicy(f.name, f.deadName, "1")
				} else {
					f.create(f.name, map[string]string{"FifoQueue": "true", setting: "3600"})
				}
				var throttle atomic.Bool
				q := millrace.With(f.openAt(f.through(func(c *call) {
					if c.action == throttled && throttle.Swap(false) {
						c.refuse(http.StatusBadRequest, "RequestThrottled", "slow down")
						return
					}
					c.forward()
				})), &millrace.Options{State: newState(t)})
				enqueue := func() (duplicate bool) {
					_, duplicate, err := producer.New(q, nil).EnqueueUnique(t.Context(), producer.Unique{Key: "k"}, Failing{}, producer.Group("g"))
					require.NoError(t, err)
					return duplicate
				}
				require.False(t, enqueue())
				require.True(t, enqueue())
				throttle.Store(true)

				var jobs job.Registry
				job.Register[Failing](&jobs)
				var heard []consumer.Ending
				c := consumer.New(q, &jobs, &consumer.Options{
					FailedJob: behavior.RequeueUntil(5, behavior.ActionDeadLetter, strategy.Simple(5, delay)), Logger: f.logger,
					OnEnd: func(_ context.Context, e consumer.Ending) error { heard = append(heard, e); return nil },
				})
				_, err := c.One(t.Context(), strategy.Simple(1, time.Minute))
				require.NoError(t, err)

				require.Len(t, heard, 1)
				assert.Equal(t, queue.Dead, heard[0].Status)
				assert.Equal(t, queue.FailedJob, heard[0].Class)
				assert.Regexp(t, "^cut short by the queue's "+setting+" of \\w+: boom$", heard[0].Err.Error())
				assert.EqualValues(t, 1, c.Stats().Snapshot().DeadLettered)
				assert.Equal(t, 1, strings.Count(f.log.String(), "dead-lettered"), "%s", &f.log)
				f.requireHolds(f.name, 0)
				f.requireHolds(f.deadName, 1)
				assert.False(t, enqueue(), "the unique key is still held")
			})
		}
	}
}

type Failing struct{}

func (Failing) Execute(context.Context) error { return errors.New("boom") }

func TestRepeatedReleaseReportsTheDeadLetterThatItWrote(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	f.create(f.name, map[string]string{"FifoQueue": "true", "MessageRetentionPeriod": "3600"})
	var deletes atomic.Int32
	q := f.openAt(f.through(func(c *call) {
		if c.action == "DeleteMessageBatch" && deletes.Add(1) == 1 {
			c.refuse(http.StatusBadRequest, "RequestThrottled", "slow down")
			return
		}
		c.forward()
	}))
	f.sendGroup(q, "g", 1)
	d := f.receive(q)
	require.Error(t, f.try(q, failure(d, time.Hour)))
	assert.Nil(t, d.Buried)

	f.settle(q, failure(d, 0)) // a wait that would fit
	require.NotNil(t, d.Buried)
	assert.Equal(t, f.dead(q)[0].Cause, *d.Buried)
	f.requireHolds(f.name, 0)
}

func TestHeldJobThatIsDeadLetteredAtCloseIsLoggedAndFreesItsKey(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	options := &millrace.Options{State: newState(t)}
	q := f.openWithPolicy("1")
	enqueue := func(q *Queue) (duplicate bool) {
		p := producer.New(millrace.With(q, options), nil)
		_, duplicate, err := p.EnqueueUnique(t.Context(), producer.Unique{Key: "k"}, Failing{}, producer.Group("g"))
		require.NoError(t, err)
		return duplicate
	}
	require.False(t, enqueue(q))
	d := f.receive(q)
	f.settle(q, failure(d, time.Hour))
	assert.Nil(t, d.Buried)
	require.True(t, enqueue(q))

	require.NoError(t, q.Close())
	assert.Regexp(t, `ERROR msg="dead-lettered .* job=Failing .*maxReceiveCount of 1`, f.log.String())
	f.requireHolds(f.deadName, 1)
	assert.False(t, enqueue(f.open()))
}
