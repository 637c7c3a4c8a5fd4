package sqs

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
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
