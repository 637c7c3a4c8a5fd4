package sqs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/strategy"
)

func TestNewFIFOQueueHasHighThroughputAndCheckWarnsOfOthers(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	f.open()
	attributes := f.attributes(f.name)
	assert.Equal(t, []string{"messageGroup", "perMessageGroupId"}, []string{attributes["DeduplicationScope"], attributes["FifoThroughputLimit"]})

	other := newFixture(t, ".fifo")
	other.create(other.name, map[string]string{"FifoQueue": "true"})
	warnings, err := other.open().Check(t.Context())
	require.NoError(t, err)
	assert.Contains(t, strings.Join(warnings, "\n"), "FifoThroughputLimit to perMessageGroupId")
}

func TestFIFOQueueWithALowMaxReceiveCountIsReadOneByOne(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.openWithPolicy("5")
	f.sendGroup(q, "g", 2)
	assert.Equal(t, 1, q.Limits().ReceiveBatch)
	f.receiveBatch(q, time.Minute)
	assert.Equal(t, "1", f.attributes(f.name)["ApproximateNumberOfMessages"], "the second job has spent no delivery")
}

func TestEntryThatWasOvertakenInItsGroupIsNotSentAgain(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.openAt(f.through(func(c *call) {
		if c.action != "SendMessageBatch" {
			c.forward()
			return
		}
		fmt.Fprint(c.w, `{"Successful":[{"Id":"2","MessageId":"m"}],"Failed":[
			{"Id":"0","Code":"InternalError"},{"Id":"1","Code":"InternalError"},{"Id":"3","Code":"InternalError"}]}`)
	}))
	a, b := queue.Message{Body: []byte(hello), Group: "a"}, queue.Message{Body: []byte(hello), Group: "b"}
	results := q.Send(t.Context(), []queue.Message{a, b, a, a})
	requireRefusal(t, results[0].Err, "later job of its group")
	require.NoError(t, results[2].Err)
	for _, i := range []int{1, 3} {
		require.ErrorContains(t, results[i].Err, "InternalError")
		assert.False(t, queue.IsPermanent(results[i].Err))
	}
}

func TestAnyGroupKeyArrivesAsSent(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.open()
	for _, key := range []string{"order-7", "Zoë's cart", soloPrefix + "x", escapedPrefix + "%41"} {
		f.send(q, queue.Message{Body: []byte(hello), Group: key})
		d := f.receive(q)
		assert.Equal(t, key, d.Group)
		assert.Regexp(t, legalToken, raw(d).Attributes["MessageGroupId"])
	}
	results := q.Send(t.Context(), []queue.Message{
		{Body: []byte(hello), Group: strings.Repeat("g", 129)},
		{Body: []byte(hello), Group: "g", NotBefore: time.Now().Add(time.Hour)},
	})
	requireRefusal(t, results[0].Err, "too long")
	assert.ErrorIs(t, results[1].Err, queue.ErrUnsupported)
}

func TestUngroupedJobsOnAFIFOQueueAreIndependent(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	f.create(f.name, map[string]string{"FifoQueue": "true", "ContentBasedDeduplication": "true"})
	q := f.open()
	f.send(q, queue.Message{Body: []byte(hello)})
	f.send(q, queue.Message{Body: []byte(hello)})
	first, second := f.receive(q), f.receive(q)
	assert.NotEqual(t, first.ID, second.ID)
	assert.Empty(t, first.Group)
	assert.False(t, receiptOf(first).inPlace)
}

func TestDelayOnAFIFOQueueWaitsInPlaceAtNoCost(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.open()
	f.send(q, queue.Message{Body: []byte(hello)})
	history := queue.History{Failures: 1}
	f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Release, Delay: 2 * time.Second, History: history})

	early := f.receive(q)
	require.NotZero(t, early.NotBefore)
	f.settle(q, queue.Settlement{Delivery: early, Action: queue.Bounce, Delay: max(time.Until(early.NotBefore), 1), History: early.History})
	due := f.receive(q)
	assert.Equal(t, raw(early).MessageId, raw(due).MessageId, "a copy would come back at once, for ever")
	assert.Equal(t, history, due.History)
	assert.Zero(t, due.Uncounted)
}

func TestDeduplicationSwallowsNoRetryOrRedrive(t *testing.T) {
	for _, group := range []string{"", "g"} {
		t.Run("group="+group, func(t *testing.T) {
			f := parallelFixture(t, ".fifo")
			f.create(f.name, map[string]string{"FifoQueue": "true", "ContentBasedDeduplication": "true"})
			q := f.open()
			m := queue.Message{ID: "order 7", DedupID: "order 7", Body: []byte(hello), Group: group}
			f.send(q, m)
			f.send(q, m)
			for range 2 {
				f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Release})
				f.settle(q, bury(f.receive(q)))
				f.redriveOne(q)
			}
			d := f.receive(q)
			assert.Equal(t, []string{"order 7", group}, []string{d.ID, d.Group})
			f.settle(q, queue.Settlement{Delivery: d, Action: queue.Ack})
			f.requireHolds(f.name, 0)
		})
	}
}

func TestAGroupsDeadLettersAreAllListed(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.open()
	const count = 12 // more than one receive takes
	for range count {
		f.send(q, queue.Message{Body: []byte(hello), Group: "g"})
		f.settle(q, bury(f.receive(q)))
	}
	letters := f.dead(q)
	require.Len(t, letters, count)
	assert.Equal(t, "g", letters[count-1].Group)
}

func TestWorkerServesDelaysOnAFIFOQueueWithoutSpinning(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	var sends atomic.Int32
	q := f.openAt(f.through(func(c *call) {
		if c.action == "SendMessageBatch" {
			sends.Add(1)
		}
		c.forward()
	}))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	due := time.Now().Add(2 * time.Second)
	_, err := producer.New(q, nil).Enqueue(ctx, job.Descriptor{Job: "Flaky"}, producer.At(due))
	require.NoError(t, err)

	var jobs job.Registry
	var runs atomic.Int32
	job.RegisterFunc(&jobs, "Flaky", func(context.Context, json.RawMessage) error {
		assert.False(t, time.Now().Before(due.Truncate(time.Millisecond)), "it ran early")
		if runs.Add(1) == 1 {
			return errors.New("not yet")
		}
		cancel()
		return nil
	})
	require.NoError(t, consumer.New(q, &jobs, &consumer.Options{
		FailedJob: behavior.Requeue(strategy.Simple(1, 2*time.Second)), Logger: slog.New(slog.DiscardHandler),
	}).Run(ctx))
	assert.EqualValues(t, 2, runs.Load())
	assert.EqualValues(t, 2, sends.Load(), "the job and one retry")
	f.requireHolds(f.name, 0)
}
