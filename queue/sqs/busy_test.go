package sqs

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/queue"
)

func TestJobsThatAreAlwaysDueAgainLetOthersRun(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.open()
	f.sendGroup(q, "again", 2)
	d := f.receiveBatch(q, time.Hour)
	other := f.sendGroup(q, "other", 1)[0]
	for giveUp := time.Now().Add(20 * time.Second); d.ID != other; d = f.receive(q) {
		require.True(t, time.Now().Before(giveUp), "the other group never had its turn")
		f.settle(q, queue.Settlement{Delivery: d, Action: queue.Release})
	}
	assert.Zero(t, receiptOf(d).earlierReceives())
}

func TestNothingIsPolledWhileNothingMayBeHandedOut(t *testing.T) {
	f := parallelFixture(t, "")
	direct := f.open()
	f.send(direct, queue.Message{Body: []byte(hello)})
	var polls atomic.Int32
	copying := make(chan struct{})
	began := sync.OnceFunc(func() { close(copying) })
	q := f.openAt(f.through(func(c *call) {
		switch c.action {
		case "ReceiveMessage":
			polls.Add(1)
		case "SendMessageBatch":
			began()
			c.refuse(http.StatusBadRequest, "KmsThrottled", "slow down")
			return
		}
		c.forward()
	}))
	request := queue.Request{Max: 1, Lease: time.Hour, Wait: 2 * time.Second}
	p, _ := q.pollFor(t.Context(), request, time.Second)
	q.leave(p)
	<-p.done
	for range 20 {
		f.send(direct, queue.Message{Body: []byte(hello)})
	}

	<-copying
	deliveries, err := q.Receive(t.Context(), request)
	require.NoError(t, err)
	assert.Len(t, deliveries, 1)
	assert.EqualValues(t, 2, polls.Load(), "the worker took jobs that it did not ask for")
}

func TestBusyWorkerKeepsAJobThatHasHadItsLastReceive(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.openWithPolicy("1")
	id := f.sendGroup(q, "g", 1)[0]
	f.settle(q, failure(f.receive(q), 0))
	time.Sleep(unclaimedAfter + time.Second)
	require.Empty(t, f.dead(q))
	assert.Equal(t, id, f.receive(q).ID)
}

func TestLostReleaseDoesNotDelayTheJobsBehindIt(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	endpoint, hidden := f.lastField("ChangeMessageVisibilityBatch", "VisibilityTimeout")
	q := f.openAt(endpoint)
	f.sendGroup(q, "g", 2)
	s := failure(f.receiveBatch(q, time.Hour), time.Hour)
	q.advance(&s, true, true)
	require.NoError(t, q.Close())
	assert.Zero(t, hidden())
}

func TestJobsBehindOthersTakeBoundedMemory(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.open()
	f.sendGroup(q, "a", 2)
	behind := receiptOf(f.receiveBatch(q, time.Hour)).heldGroup.jobs[1]
	q.mu.Lock()
	behind.Body = []byte(strings.Repeat("x", maxHeldBytes))
	q.mu.Unlock()

	f.sendGroup(q, "b", 2)
	assert.Len(t, receiptOf(f.receiveBatch(q, time.Hour)).heldGroup.jobs, 1)
}
