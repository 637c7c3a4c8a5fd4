package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/queue"
)

// deadQueue is a dead-letter queue with leases, whose every update changes the receipt.
type deadQueue struct {
	mu      sync.Mutex
	stored  []*stored
	revived []string
	// onCopy, if set, runs under mu and may refuse a copy.
	onCopy func() error
}

type stored struct {
	key             string
	buried, visible time.Time
	version         int
	deleted         bool
}

type receipt struct {
	Progress
	*stored
	held int
}

func newDeadQueue(count int) *deadQueue {
	q := &deadQueue{}
	for range count {
		q.add(time.Now().Add(-time.Hour))
	}
	return q
}

func (q *deadQueue) add(buried time.Time) {
	q.stored = append(q.stored, &stored{key: fmt.Sprint(len(q.stored)), buried: buried})
}

func (q *deadQueue) visible() (all []*stored) {
	for _, m := range q.stored {
		if !m.deleted && !m.visible.After(time.Now()) {
			all = append(all, m)
		}
	}
	return all
}

func (q *deadQueue) ReceiveDead(context.Context) (letters []Letter, _ error) {
	time.Sleep(time.Millisecond)
	q.mu.Lock()
	defer q.mu.Unlock()
	all := q.visible()
	for _, m := range all[:min(len(all), 10)] {
		m.version, m.visible = m.version+1, time.Now().Add(WalkLease)
		letter := Letter{Key: m.key, Delivery: &queue.Delivery{Lease: WalkLease, Receipt: &receipt{stored: m, held: m.version}}}
		letter.ID, letter.Time = m.key, m.buried
		letters = append(letters, letter)
	}
	return letters, nil
}

func (q *deadQueue) each(settlements []queue.Settlement, do func(queue.Settlement, *receipt) error) (errs []error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, s := range settlements {
		if l := s.Delivery.Receipt.(*receipt); l.held != l.version {
			errs = append(errs, queue.ErrLeaseLost)
		} else {
			errs = append(errs, do(s, l))
		}
	}
	return errs
}

func (*deadQueue) CountDead(context.Context) (*int, error) { return nil, nil }

func (*deadQueue) Stays(*queue.Settlement) bool { return false }

func (q *deadQueue) Hide(_ context.Context, settlements []queue.Settlement) []error {
	return q.each(settlements, func(s queue.Settlement, l *receipt) error {
		l.version, l.held, l.visible = l.version+1, l.held+1, time.Now().Add(s.Delay)
		return nil
	})
}

func (q *deadQueue) Copy(_ context.Context, settlements []queue.Settlement) []error {
	return q.each(settlements, func(_ queue.Settlement, l *receipt) error {
		if q.onCopy != nil {
			if err := q.onCopy(); err != nil {
				return err
			}
		}
		q.revived = append(q.revived, l.key)
		return nil
	})
}

func (q *deadQueue) Delete(_ context.Context, settlements []queue.Settlement) []error {
	return q.each(settlements, func(_ queue.Settlement, l *receipt) error {
		l.deleted = true
		return nil
	})
}

func (q *deadQueue) walk(ctx context.Context, visit func(queue.DeadLetter) queue.Fate) (int, error) {
	return Walk(ctx, q, queue.DeadFilter{}, visit)
}

func revive(queue.DeadLetter) queue.Fate { return queue.Revive }

func TestSlowWalkKeepsItsLeasesAndReleasesThem(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := newDeadQueue(25)
		visits := 0
		done, err := q.walk(t.Context(), func(queue.DeadLetter) queue.Fate {
			time.Sleep(3 * WalkLease)
			q.mu.Lock()
			defer q.mu.Unlock()
			assert.Len(t, q.visible(), max(15-visits/10*10, 0), "only those not yet received")
			visits++
			return []queue.Fate{queue.Keep, queue.Revive}[visits%2]
		})
		require.NoError(t, err)
		assert.Equal(t, []int{25, 13, 13, 12}, []int{visits, done, len(q.revived), len(q.visible())})
	})
}

func TestRedriveEndsThoughItsJobsKeepDying(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := newDeadQueue(25)
		q.onCopy = func() error { q.add(time.Now()); return nil }
		done, err := q.walk(t.Context(), revive)
		require.NoError(t, err)
		assert.Equal(t, []int{25, 25}, []int{done, len(q.visible())})
	})
}

// lapsingQueue keeps nothing hidden.
type lapsingQueue struct{ *deadQueue }

func (q lapsingQueue) ReceiveDead(ctx context.Context) ([]Letter, error) {
	for _, m := range q.stored {
		m.visible = time.Time{}
	}
	return q.deadQueue.ReceiveDead(ctx)
}

func TestWalkEndsThoughItsLettersWillNotStayHidden(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := newDeadQueue(25)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := Walk(ctx, lapsingQueue{q}, queue.DeadFilter{}, func(queue.DeadLetter) queue.Fate { return queue.Keep })
		require.ErrorContains(t, err, "may have been missed")
		assert.Len(t, q.visible(), 25)
	})
}

func TestLetterDatedByAFastClockIsSeen(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := &deadQueue{}
		q.add(time.Now().Add(time.Hour))
		done, err := q.walk(t.Context(), revive)
		require.NoError(t, err)
		assert.Equal(t, 1, done)
	})
}

func TestRefusedRedriveLosesAndHidesNothing(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := newDeadQueue(100)
		refused := queue.Permanent(errors.New("refused"))
		copies := 0
		q.onCopy = func() error {
			if copies++; copies == 1 {
				return errors.New("busy")
			} else if len(q.revived) >= 3 {
				return refused
			}
			return nil
		}
		done, err := q.walk(t.Context(), revive)
		require.ErrorIs(t, err, refused)
		assert.Equal(t, []int{3, 97}, []int{done, len(q.visible())})
	})
}

func TestCancelledWalkFinishesItsMovesAndHidesNothing(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := newDeadQueue(25)
		ctx, cancel := context.WithCancel(t.Context())
		done, err := q.walk(ctx, func(queue.DeadLetter) queue.Fate { cancel(); return queue.Revive })
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, []int{1, 24}, []int{done, len(q.visible())})
	})
}
