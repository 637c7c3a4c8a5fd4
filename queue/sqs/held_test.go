package sqs

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/queue"
)

func (f *fixture) requireNothingDue(q *Queue) {
	f.Helper()
	deliveries, err := q.Receive(f.Context(), queue.Request{Max: maxBatch, Lease: time.Minute})
	require.NoError(f, err)
	require.Empty(f, deliveries)
}

func TestGroupIsReceivedOnceAndHandedOutInOrder(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.open()
	const lease = 4 * time.Second
	ids := f.sendGroup(q, "g", 3)
	first := f.receiveBatch(q, lease)
	f.settle(q, failure(first, lease+time.Second)) // the others wait for longer than their lease

	for i, id := range ids {
		d := f.receiveBatch(q, lease)
		assert.Equal(t, id, d.ID)
		assert.Zero(t, receiptOf(d).earlierReceives())
		if i == 0 {
			assert.Equal(t, queue.History{Failures: 1}, d.History)
			assert.False(t, time.Now().Before(d.NotBefore))
		}
		require.NoError(t, q.Extend(t.Context(), []*queue.Delivery{d})[0])
		assert.Equal(t, lease, d.Lease)
		f.settle(q, ack(d))
	}
	f.requireHolds(f.name, 0)
}

func TestHeldJobsGoBackInOrder(t *testing.T) {
	for name, letGo := range map[string]func(*fixture, *Queue, *queue.Delivery){
		"at Close": func(f *fixture, q *Queue, d *queue.Delivery) {
			f.settle(q, failure(d, 0))
			require.NoError(f, q.Close())
		},
		"when nobody receives": func(f *fixture, q *Queue, d *queue.Delivery) { f.settle(q, failure(d, 0)) },
		"when the first is unknown here": func(f *fixture, q *Queue, d *queue.Delivery) {
			f.settle(q, queue.Settlement{Delivery: d, Action: queue.Bounce, History: queue.History{Bounces: 1}})
			assert.True(f, receiptOf(d).lapsed(), "another worker may know the job")
		},
		"when the first is lost": func(f *fixture, q *Queue, d *queue.Delivery) {
			d.Lease = time.Second
			require.NoError(f, q.Extend(f.Context(), []*queue.Delivery{d})[0])
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := parallelFixture(t, ".fifo")
			q, other := f.open(), f.open()
			ids := f.sendGroup(q, "g", 3)
			letGo(f, q, f.receiveBatch(q, time.Hour))
			for _, id := range ids {
				d := f.receiveBatch(other, time.Hour)
				assert.Equal(t, id, d.ID)
				assert.Zero(t, d.Failures+d.LostLeases)
				f.settle(other, ack(d))
			}
		})
	}
}

func TestCloseKeepsAHeldRetrysDelay(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	endpoint, hidden := f.lastField("ChangeMessageVisibilityBatch", "VisibilityTimeout")
	q := f.openAt(endpoint)
	f.sendGroup(q, "g", 1)
	f.settle(q, failure(f.receive(q), time.Hour))
	require.NoError(t, q.Close())
	assert.InDelta(t, 3550, hidden(), 50)
}

func TestPurgedJobIsNotRunFromMemory(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.open()
	f.sendGroup(q, "here", 2)
	f.settle(q, failure(f.receiveBatch(q, time.Hour), 0))
	require.NoError(t, q.Purge(t.Context()))
	f.requireNothingDue(q)

	f.sendGroup(q, "elsewhere", 2)
	f.settle(q, failure(f.receiveBatch(q, 3*time.Second), 3*time.Second))
	require.NoError(t, f.open().Purge(t.Context()))
	for held := true; held; {
		f.requireNothingDue(q)
		q.mu.Lock()
		held = len(q.held) > 0
		q.mu.Unlock()
	}
}

func TestRequestsToConsumeAFIFOQueue(t *testing.T) {
	for name, c := range map[string]struct {
		jobs, groups int
		most         float64
	}{
		"no groups":    {2000, 0, 0.25},
		"small groups": {2000, 500, 0.25},
		// A job's delete cannot share a request with the next one of its group.
		"four groups": {200, 4, 1.2},
		"one group":   {200, 1, 1.3},
	} {
		t.Run(name, func(t *testing.T) {
			f := parallelFixture(t, ".fifo")
			messages := make([]queue.Message, c.jobs)
			for i := range messages {
				if messages[i].Body = []byte(hello); c.groups > 0 {
					messages[i].Group = fmt.Sprint(i % c.groups)
				}
			}
			for _, sent := range f.open().Send(t.Context(), messages) {
				require.NoError(t, sent.Err)
			}

			var requests, runs atomic.Int64
			q := f.openAt(f.through(func(c *call) {
				requests.Add(1)
				time.Sleep(10 * time.Millisecond) // a round trip, in which batches fill
				c.forward()
			}))
			var jobs job.Registry
			job.RegisterFunc(&jobs, "HelloWho", func(context.Context, json.RawMessage) error { runs.Add(1); return nil })
			require.NoError(t, consumer.New(q, &jobs, &consumer.Options{Logger: f.logger}).Drain(t.Context()))
			require.EqualValues(t, c.jobs, runs.Load())
			each := float64(requests.Load()) / float64(c.jobs)
			t.Logf("%s: %.3f requests a job", name, each)
			assert.LessOrEqual(t, each, c.most)
		})
	}
}
