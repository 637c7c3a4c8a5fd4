package relay

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/queue"
)

// countedQueue can be counted. With lags, it goes on counting the letters that were deleted.
type countedQueue struct {
	*deadQueue
	lags bool
}

func (q countedQueue) CountDead(context.Context) (*int, error) {
	count := 0
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, m := range q.stored {
		if q.lags || !m.deleted {
			count++
		}
	}
	return &count, nil
}

func (q countedQueue) discardAll(ctx context.Context) (int, error) {
	return Walk(ctx, q, queue.DeadFilter{}, func(queue.DeadLetter) queue.Fate { return queue.Discard })
}

func TestWalkWaitsForLettersThatAreCountedAndSilent(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := countedQueue{deadQueue: newDeadQueue(30)}
		q.stored[7].visible = time.Now().Add(10 * time.Second)
		done, err := q.discardAll(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 30, done)
	})
}

func TestWalkSaysHowManyLettersAnotherHolds(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := countedQueue{deadQueue: newDeadQueue(30)}
		_, _ = q.ReceiveDead(t.Context())
		done, err := q.discardAll(t.Context())
		require.ErrorContains(t, err, "about 10 dead letters were missed")
		assert.Equal(t, 20, done)
	})
}

func TestCountThatLagsFailsNoWalk(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		done, err := countedQueue{newDeadQueue(30), true}.discardAll(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 30, done)
	})
}
