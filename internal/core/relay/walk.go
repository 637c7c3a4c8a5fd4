package relay

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/core/lease"
	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

const (
	// WalkLease is the lease of a dead letter in a walk, and so how long a killed walk hides it.
	WalkLease = time.Minute
	// walkCalls is how many moves, or batches of renewals, a walk makes at once.
	walkCalls = 16
	// lateReceives is how many receives in a row must bring only letters that died during the walk
	// to end it.
	lateReceives = 10
	// spareRepeats is how many letters may come again in a row, beyond twice all that are known,
	// before the walk concludes that it cannot keep them hidden.
	spareRepeats = 100
	// clockSlack is how far ahead of ours the clock that dated a new letter may be.
	clockSlack = 2 * time.Second
)

// DeadQueue is a [Service] whose dead letters can be walked.
type DeadQueue interface {
	Service
	// ReceiveDead makes one attempt to receive letters under [WalkLease].
	ReceiveDead(ctx context.Context) ([]Letter, error)
	// CountDead estimates the letters, the hidden ones included, and retries passing faults itself.
	// The count is nil after an error, and if the service or the credentials do not give one.
	CountDead(ctx context.Context) (*int, error)
}

// Walk implements [queue.Admin.WalkDead]. It keeps the letters that it has seen hidden, so that the
// service delivers the next ones, and releases them when it ends.
func Walk(ctx context.Context, dead DeadQueue, filter queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) (done int, err error) {
	w := &walk{dead: dead, detached: context.WithoutCancel(ctx), seen: map[string]bool{}, held: map[string]*queue.Delivery{}}
	w.leases = lease.Keep(ctx, lease.Options[*queue.Delivery]{
		Batch: batchSize, Calls: walkCalls, Length: func(*queue.Delivery) time.Duration { return WalkLease }, Renew: w.renew,
	})
	w.moves, ctx = errgroup.WithContext(ctx)
	w.moves.SetLimit(walkCalls)
	defer func() { // this also runs if visit panics
		err = cmp.Or(w.moves.Wait(), err, w.releaseHeld())
		done = int(w.done.Load())
	}()
	return 0, w.run(ctx, filter, visit)
}

type walk struct {
	dead DeadQueue
	// detached outlives the caller's context, so that moves are finished and letters released.
	detached context.Context
	leases   *lease.Keeper[*queue.Delivery]
	moves    *errgroup.Group
	done     atomic.Int64

	countAtStart *int
	seen         map[string]bool

	// mu guards held, to which a move that fails returns its letter.
	mu   sync.Mutex
	held map[string]*queue.Delivery
}

func (w *walk) run(ctx context.Context, filter queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) error {
	start := time.Now()
	w.countAtStart, _ = w.dead.CountDead(ctx) // a walk works without it
	for late, repeats := 0, 0; late < lateReceives; {
		if repeats > 2*len(w.seen)+spareRepeats {
			return errors.New("some dead letters may have been missed, as those already seen would not stay hidden: check the right to renew leases")
		}
		letters, err := w.next(ctx)
		if len(letters) == 0 {
			return err
		}
		var old, arrived bool
		for _, letter := range letters {
			if w.seen[letter.Key] {
				repeats++
				continue
			}
			w.seen[letter.Key], repeats = true, 0
			// Letters that died during the walk are passed over, or a redrive whose jobs keep failing
			// would never end.
			if letter.Time.After(start) && time.Until(letter.Time) < clockSlack {
				arrived = true
				continue
			}
			old = true
			if letter.OfOtherQueue || !filter.Match(&letter.DeadLetter) {
				continue
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			switch visit(letter.DeadLetter) {
			case queue.Stop:
				return nil
			case queue.Revive:
				err = w.move(letter, queue.Release)
			case queue.Discard:
				err = w.move(letter, queue.Ack)
			}
			if err != nil {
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

// next receives some letters and holds them. It returns none when the walk is over.
func (w *walk) next(ctx context.Context) (letters []Letter, err error) {
	for silentSince := (time.Time{}); ; {
		var asked time.Time
		err = retry.Do(ctx, func(ctx context.Context) (err error) {
			if err := ctx.Err(); err != nil {
				return err
			}
			ctx, cancel := retry.Linger(ctx, Linger)
			defer cancel()
			asked = time.Now()
			letters, err = w.dead.ReceiveDead(ctx)
			return err
		})
		for _, letter := range letters {
			w.hold(letter, asked)
		}
		if len(letters) > 0 || err != nil {
			return letters, err
		}
		silentSince = cmp.Or(silentSince, time.Now())
		if over, err := w.confirmEnd(ctx, time.Since(silentSince)); over || err != nil {
			return nil, err
		}
	}
}

// hold keeps a letter hidden until the walk ends. If its lease lapsed and it has come again, the
// new delivery replaces the old.
func (w *walk) hold(letter Letter, leased time.Time) {
	w.stopHolding(letter)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held[letter.Key] = letter.Delivery
	w.leases.Hold(letter.Delivery, leased)
}

// stopHolding waits for a renewal of the letter that is under way, as its reply may hold the only receipt.
func (w *walk) stopHolding(letter Letter) {
	w.mu.Lock()
	d := w.held[letter.Key]
	delete(w.held, letter.Key)
	w.mu.Unlock()
	w.leases.Drop(d)
}

func (w *walk) heldLetters() []*queue.Delivery {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.held))
}

// renew gives up a lease whose renewal is refused. Its letter is then received again, and recognized.
func (w *walk) renew(ctx context.Context, deliveries []*queue.Delivery) []error {
	errs := Extend(ctx, w.dead, deliveries)
	for i, err := range errs {
		if queue.IsPermanent(err) {
			errs[i] = queue.ErrLeaseLost
		}
	}
	return errs
}

// move starts to redrive or delete a letter. It waits for one in a group, to keep the group's order.
func (w *walk) move(letter Letter, action queue.Action) error {
	w.stopHolding(letter)
	settle := func() error {
		err := retry.Do(w.detached, func(ctx context.Context) error {
			return Settle(ctx, w.dead, []queue.Settlement{{Delivery: letter.Delivery, Action: action}})[0]
		})
		if err != nil {
			w.hold(letter, time.Now())
			return err
		}
		w.done.Add(1)
		return nil
	}
	if letter.Group != "" {
		return settle()
	}
	w.moves.Go(settle)
	return nil
}

// releaseHeld ends the renewals, and makes every held letter visible.
func (w *walk) releaseHeld() error {
	held := w.heldLetters()
	w.leases.Drop(held...)
	w.leases.Close()
	releases := make([]queue.Settlement, len(held))
	for i, d := range held {
		releases[i].Delivery = d
	}
	return InBatches(w.detached, releases, walkCalls, w.dead.Hide)
}
