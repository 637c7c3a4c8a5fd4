package relay

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/queue"
)

// slowQueue is a long queue whose updates take effect at once and are answered late.
type slowQueue struct {
	*deadQueue
	// refusal, if set, is the answer to every renewal.
	refusal error

	unseen             []*stored
	renewals, overlaps atomic.Int64
	inCall             sync.Map
}

func newSlowQueue(count int) *slowQueue {
	q := &slowQueue{deadQueue: newDeadQueue(count)}
	q.unseen = q.stored
	return q
}

func (q *slowQueue) ReceiveDead(ctx context.Context) ([]Letter, error) {
	n := min(len(q.unseen), 10)
	head := &deadQueue{stored: q.unseen[:n]}
	q.unseen = q.unseen[n:]
	return head.ReceiveDead(ctx)
}

func (q *slowQueue) Hide(ctx context.Context, settlements []queue.Settlement) []error {
	if settlements[0].Delay > 0 {
		if q.renewals.Add(int64(len(settlements))); q.refusal != nil {
			return slices.Repeat([]error{q.refusal}, len(settlements))
		}
	}
	for _, s := range settlements {
		if _, busy := q.inCall.Swap(s.Delivery, true); busy {
			q.overlaps.Add(1)
		}
		defer q.inCall.Delete(s.Delivery)
	}
	defer time.Sleep(20 * time.Millisecond)
	return q.deadQueue.Hide(ctx, settlements)
}

// pauseAtLast keeps every letter, and pauses at the last of them.
func pauseAtLast(count int, pause func()) func(queue.DeadLetter) queue.Fate {
	return func(queue.DeadLetter) queue.Fate {
		if count--; count == 0 {
			pause()
		}
		return queue.Keep
	}
}

func TestWalkHoldsAsManyLettersAsSQSHides(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const letters = 120_000
		q := newSlowQueue(letters)
		var lastVisit time.Time
		_, err := Walk(t.Context(), q, queue.DeadFilter{}, pauseAtLast(letters, func() {
			time.Sleep(WalkLease + 5*time.Second)
			q.mu.Lock()
			defer q.mu.Unlock()
			assert.Zero(t, len(q.visible()))
			lastVisit = time.Now()
		}))
		require.NoError(t, err)
		assert.Equal(t, letters, len(q.visible()))
		assert.Zero(t, q.overlaps.Load(), "a letter was released while its renewal was unanswered")
		assert.Less(t, time.Since(lastVisit), 40*time.Second, "releasing them takes 15 s")
		assert.LessOrEqual(t, q.renewals.Load(), int64(5*letters))
	})
}

func TestRefusedRenewalIsNotRepeated(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := newSlowQueue(25)
		q.refusal = queue.Permanent(errors.New("refused"))
		_, err := Walk(t.Context(), q, queue.DeadFilter{}, pauseAtLast(25, func() { time.Sleep(WalkLease) }))
		require.NoError(t, err)
		assert.EqualValues(t, 25, q.renewals.Load())
	})
}
