package relay

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

const (
	// WalkLease is the lease of a dead letter in a walk, and so how long a killed walk hides it.
	WalkLease = time.Minute
	// walkBatch suits both services, and walkCalls is how many such calls are made at once.
	walkBatch, walkCalls = 10, 16
	// lateReceives is how many receives in a row must bring only new letters to end a walk.
	lateReceives = 10
	// spareRepeats is how many letters may come again in a row, beyond twice all that are known,
	// before a walk that cannot keep them hidden is taken to be going round in circles.
	spareRepeats = 100
	// clockSlack is how far ahead of ours the clock that dated a new letter may be.
	clockSlack = 2 * time.Second
)

// Letter is a dead letter that was received under [WalkLease].
type Letter struct {
	queue.DeadLetter
	Delivery *queue.Delivery
	// Key is the service's own ID for the message.
	Key string
	// Stranger marks the letter of another queue that shares the dead-letter queue.
	Stranger bool
}

// Walk implements [queue.Admin.WalkDead]. It keeps the letters that it has seen hidden, which
// brings the next ones up, and releases them when it ends. receive returns none at the end,
// which a service that is also a [Counter] confirms.
func Walk(ctx context.Context, service Service, receive func(context.Context) ([]Letter, error),
	filter queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate,
) (done int, err error) {
	w := &walk{service: service, held: map[string]*queue.Delivery{}, detached: context.WithoutCancel(ctx)}
	w.moves, ctx = errgroup.WithContext(ctx)
	w.moves.SetLimit(walkCalls)

	renewing, stopRenewing := context.WithCancel(w.detached)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for retry.Sleep(renewing, WalkLease/3) {
			_ = w.hideHeld(WalkLease) // a letter whose lease lapses is received again, and known
		}
	})
	defer func() {
		if moveErr := w.moves.Wait(); moveErr != nil {
			err = moveErr
		}
		stopRenewing()
		renewer.Wait()
		if releaseErr := w.hideHeld(0); err == nil {
			err = releaseErr
		}
		done = int(w.done.Load())
	}()
	return 0, w.run(ctx, receive, filter, visit)
}

type walk struct {
	service Service
	// detached outlives the caller's context, so that moves are finished and letters released.
	detached context.Context
	moves    *errgroup.Group
	done     atomic.Int64

	// mu is held through a round of renewals, since each may change a receipt.
	mu   sync.Mutex
	held map[string]*queue.Delivery
}

func (w *walk) run(ctx context.Context, receive func(context.Context) ([]Letter, error),
	filter queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate,
) error {
	start := time.Now()
	ending := newEnding(ctx, w.service)
	seen := map[string]bool{}
	for late, repeats := 0, 0; late < lateReceives; {
		if repeats > 2*len(seen)+spareRepeats {
			return errors.New("some dead letters may have been missed, as those already seen would not stay hidden: check the right to renew leases")
		}
		var letters []Letter
		err := retry.Do(ctx, func(ctx context.Context) (err error) {
			if err := ctx.Err(); err != nil {
				return err
			}
			ctx, cancel := retry.Linger(ctx, Linger)
			defer cancel()
			letters, err = receive(ctx)
			return err
		})
		if err != nil {
			return err
		}
		if len(letters) == 0 {
			if over, err := ending.confirm(ctx, w.holding(), len(seen)); over || err != nil {
				return err
			}
			continue
		}
		ending.silentSince = time.Time{}
		for _, letter := range letters {
			w.hold(letter)
		}

		var old, arrived bool
		for _, letter := range letters {
			if seen[letter.Key] {
				repeats++
				continue
			}
			seen[letter.Key], repeats = true, 0
			// Passing over new letters ends a redrive whose jobs fail as fast as they come.
			if letter.Time.After(start) && time.Until(letter.Time) < clockSlack {
				arrived = true
				continue
			}
			old = true
			if letter.Stranger || !filter.Match(&letter.DeadLetter) {
				continue
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			fate := visit(letter.DeadLetter)
			if fate == queue.Stop {
				return nil
			}
			if err := w.apply(letter, fate); err != nil {
				return err
			}
		}
		if old {
			late = 0
		} else if arrived {
			late++
		}
	}
	return nil
}

func (w *walk) hold(letter Letter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held[letter.Key] = letter.Delivery
}

func (w *walk) holding() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.held)
}

// apply starts to revive or discard a letter, and waits if its group needs the order kept.
func (w *walk) apply(letter Letter, fate queue.Fate) error {
	s := queue.Settlement{Delivery: letter.Delivery}
	switch fate {
	case queue.Revive:
		s.Action = queue.Release
	case queue.Discard:
		s.Action = queue.Ack
	default:
		return nil
	}
	w.mu.Lock()
	delete(w.held, letter.Key)
	w.mu.Unlock()

	move := func() error {
		err := retry.Do(w.detached, func(ctx context.Context) error {
			return Settle(ctx, w.service, []queue.Settlement{s})[0]
		})
		if err != nil {
			w.hold(letter)
			return err
		}
		w.done.Add(1)
		return nil
	}
	if letter.Group != "" {
		return move()
	}
	w.moves.Go(move)
	return nil
}

// hideHeld makes every held letter visible after delay. It gives up at the first lasting fault.
func (w *walk) hideHeld(delay time.Duration) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var all []queue.Settlement
	for _, d := range w.held {
		all = append(all, queue.Settlement{Delivery: d, Delay: delay})
	}
	calls, failed := errgroup.WithContext(w.detached)
	calls.SetLimit(walkCalls)
	for batch := range slices.Chunk(all, walkBatch) {
		if failed.Err() != nil {
			break
		}
		calls.Go(func() error {
			return retry.Do(w.detached, func(ctx context.Context) (last error) {
				var again []queue.Settlement
				for i, err := range w.service.Hide(ctx, batch) {
					if err != nil && !errors.Is(err, queue.ErrLeaseLost) {
						again, last = append(again, batch[i]), err
					}
				}
				batch = again
				return last
			})
		})
	}
	return calls.Wait()
}
