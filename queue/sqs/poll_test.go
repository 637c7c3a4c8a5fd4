package sqs

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/queue"
)

// awaitAtMost gives something that must not happen the time in which to happen.
func awaitAtMost(d time.Duration, event <-chan struct{}) {
	select {
	case <-event:
	case <-time.After(d):
	}
}

// The worker cancels its receives to run one suspect alone, and a poll that was still out takes
// the fatal job. That job must not start between its copy and its delete.
func TestFatalJobNeverStartsWhileItHasTwoMessages(t *testing.T) {
	f := parallelFixture(t, "")
	direct := f.open()
	suspect := func(name string) queue.Message {
		return queue.Message{Body: []byte(`{"Job":"` + name + `"}`), History: queue.History{LostLeases: 3}}
	}
	for range maxBatch { // a full batch makes the worker poll twice at once
		f.send(direct, queue.Message{Body: []byte(hello)})
	}

	bothOut, innocentTaken, innocentDeleted := make(chan struct{}), make(chan struct{}), make(chan struct{})
	fatalTaken, fatalRan := make(chan struct{}), make(chan struct{})
	var polls atomic.Int32
	var innocentRan, copied atomic.Bool
	q := f.openAt(f.through(func(c *call) {
		switch c.action {
		case "ReceiveMessage":
			switch polls.Add(1) {
			case 1:
			case 2:
				<-bothOut
				f.requireHolds(f.name, 0)
				f.send(direct, suspect("Innocent"))
				defer close(innocentTaken)
			case 3:
				close(bothOut)
				<-innocentTaken
				awaitAtMost(2*time.Second, innocentDeleted)
				f.send(direct, suspect("Fatal"))
				defer close(fatalTaken)
			default:
				<-fatalTaken
			}
		case "SendMessageBatch":
			copied.Store(true)
		case "DeleteMessageBatch":
			if innocentRan.Swap(false) {
				defer close(innocentDeleted)
			} else if copied.Swap(false) {
				awaitAtMost(2*time.Second, fatalRan)
			}
		}
		c.forward()
	}))

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var jobs job.Registry
	var messages atomic.Int32
	do := func(name string, do func()) {
		once := sync.OnceFunc(do)
		job.RegisterFunc(&jobs, name, func(context.Context, json.RawMessage) error { once(); return nil })
	}
	do("HelloWho", func() {})
	do("Innocent", func() { innocentRan.Store(true) })
	do("Fatal", func() {
		messages.Store(int32(f.holds(f.name)))
		close(fatalRan)
		cancel()
	})
	require.NoError(t, consumer.New(q, &jobs, &consumer.Options{Logger: f.logger}).Run(ctx))
	assert.EqualValues(t, 1, messages.Load(), "each message that the death leaves has a count of its own")
}

func TestCancelledReceiveReturnsWhatItsPollTakes(t *testing.T) {
	f := parallelFixture(t, "")
	id := f.send(f.open(), queue.Message{Body: []byte(hello)})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	q := f.openAt(f.through(func(c *call) {
		if c.action == "ReceiveMessage" {
			cancel()
		}
		c.forward()
	}))
	deliveries, err := q.Receive(ctx, queue.Request{Max: 10, Lease: time.Hour, Wait: time.Minute})
	require.NoError(t, err)
	require.Len(t, deliveries, 1)
	assert.Equal(t, id, deliveries[0].ID)
}

func TestWhatASparePollTakesGoesBackAtNoCost(t *testing.T) {
	f := parallelFixture(t, "")
	id := f.send(f.open(), queue.Message{Body: []byte(hello)})
	q := f.open()
	p, _ := q.pollFor(t.Context(), queue.Request{Max: 10, Lease: time.Hour}, time.Second)
	q.leave(p)
	require.NoError(t, q.Close())

	d := f.receive(f.open())
	assert.Equal(t, id, d.ID)
	assert.NotEqual(t, id, *raw(d).MessageId, "the spare poll should have taken it")
	assert.Zero(t, d.History)
}

// openWithPolls returns a queue with the default Poll, and each poll's wait and lease in seconds.
func (f *fixture) openWithPolls(silence time.Duration) (*Queue, <-chan [2]int) {
	polls := make(chan [2]int, 100)
	q, err := Open(f.Context(), f.name, &Options{Config: configFor(f.through(func(c *call) {
		if c.action == "ReceiveMessage" {
			var asked struct{ WaitTimeSeconds, VisibilityTimeout int }
			assert.NoError(f, json.Unmarshal(c.body, &asked))
			polls <- [2]int{asked.WaitTimeSeconds, asked.VisibilityTimeout}
		}
		c.forward()
	}))})
	require.NoError(f, err)
	f.Cleanup(func() { require.NoError(f, q.Close()) })
	q.polls.silentSince, q.polls.lastEnded = time.Now().Add(-silence), time.Now().Add(time.Hour)
	return q, polls
}

func TestPollsLengthenWhenIdleAndCloseDoesNotWaitForThem(t *testing.T) {
	f := parallelFixture(t, "")
	q, polls := f.openWithPolls(longSilence)
	request := queue.Request{Max: 10, Lease: time.Minute, Wait: q.Limits().MaxWait}
	var receives sync.WaitGroup
	receives.Go(func() {
		for range 2 {
			deliveries, err := q.Receive(t.Context(), request)
			if assert.NoError(t, err) && assert.Len(t, deliveries, 1) {
				assert.Greater(t, deliveries[0].Lease, idleLease)
			}
		}
	})
	for _, want := range [][2]int{{20, 5}, {4, 60}} {
		assert.Equal(t, want, <-polls)
		f.put(hello, nil)
	}
	receives.Wait()

	q, polls = f.openWithPolls(longSilence)
	p, _ := q.pollFor(t.Context(), request, request.Wait)
	<-polls
	require.NoError(t, q.Close())
	assert.ErrorIs(t, p.err, context.Canceled, "the poll was cut off")
}
