// Package lease keeps leases alive for as long as their holder needs them.
//
//	keeper := lease.Keep(ctx, lease.Options[*queue.Delivery]{Batch: 10, Length: length, Renew: q.Extend})
//	defer keeper.Close()
//	keeper.Hold(delivery, time.Now())
//	keeper.Drop(delivery) // before it is settled
package lease

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// Options says how leases on items of type T are renewed.
type Options[T comparable] struct {
	// Batch is the most items in one call of Renew. Calls, unless zero, is the most calls at once
	// for the leases that fall due together.
	Batch, Calls int
	// Length is how long an item's lease lasts. It is asked again after each renewal.
	Length func(T) time.Duration
	// Renew returns an error for each item. After [queue.ErrLeaseLost] the item is dropped, and after
	// any other it is tried again until its lease runs out.
	Renew func(context.Context, []T) []error
	// Renewed, if set, is told of each call's results, and Lapsed of the leases that ran out.
	Renewed func([]T, []error)
	Lapsed  func([]T)
}

// Keeper renews each lease after a third of it. A call may take another third, which leaves time to
// try again after one that hangs. It keeps no goroutine while nothing is due.
type Keeper[T comparable] struct {
	options Options[T]
	ctx     context.Context
	cancel  context.CancelFunc
	work    sync.WaitGroup

	mu       sync.Mutex
	returned sync.Cond // a call has ended
	held     map[T]term
	timer    *time.Timer
	wakeAt   time.Time // zero unless the timer is set
}

// term is one item's lease.
type term struct {
	length         time.Duration
	renewAt, end   time.Time
	inCall, lapsed bool
}

// Keep returns a keeper whose calls have ctx's values, and go on until Close.
func Keep[T comparable](ctx context.Context, options Options[T]) *Keeper[T] {
	k := &Keeper[T]{options: options, held: map[T]term{}}
	k.ctx, k.cancel = context.WithCancel(context.WithoutCancel(ctx))
	k.returned.L, k.timer = &k.mu, time.AfterFunc(math.MaxInt64, k.wake)
	return k
}

// Hold keeps alive a lease that began at the given time.
func (k *Keeper[T]) Hold(item T, began time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.begin(item, began)
}

func (k *Keeper[T]) begin(item T, began time.Time) {
	length := k.options.Length(item)
	k.held[item] = term{length: length, renewAt: began.Add(length / 3), end: began.Add(length)}
	k.watch(began.Add(length / 3))
}

// Holds reports whether an item's lease is being kept: it was not lost, dropped or left to run out.
func (k *Keeper[T]) Holds(item T) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	t, held := k.held[item]
	return held && !t.lapsed
}

// TryDrop stops renewing an item, unless a call has it. It returns when the lease ends, which is
// zero if it was lost.
func (k *Keeper[T]) TryDrop(item T) (end time.Time, dropped bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	t := k.held[item]
	if !t.inCall {
		delete(k.held, item)
	}
	return t.end, !t.inCall
}

// Drop stops renewing the items, and waits until no call has one.
func (k *Keeper[T]) Drop(items ...T) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// Those that no call has go first, or they would keep falling due while the others are awaited.
	for _, item := range items {
		if !k.held[item].inCall {
			delete(k.held, item)
		}
	}
	for _, item := range items {
		for k.held[item].inCall {
			k.returned.Wait()
		}
		delete(k.held, item)
	}
}

// Close cuts the calls short and waits for them. A renewal's reply may hold the only receipt, so
// drop first what is still to be settled.
func (k *Keeper[T]) Close() {
	k.mu.Lock()
	k.cancel()
	k.timer.Stop()
	k.mu.Unlock()
	k.work.Wait()
}

func (k *Keeper[T]) watch(at time.Time) {
	if (k.wakeAt.IsZero() || at.Before(k.wakeAt)) && k.ctx.Err() == nil {
		k.wakeAt = at
		k.timer.Reset(time.Until(at))
	}
}

// wake renews the leases that are due, with those nearly due to fill the batches.
func (k *Keeper[T]) wake() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.wakeAt = (time.Time{}); k.ctx.Err() != nil {
		return
	}
	var due, lapsed []T
	now := time.Now()
	for item, t := range k.held {
		switch {
		case t.lapsed:
		case !now.Before(t.end):
			t.lapsed, lapsed = true, append(lapsed, item)
		case t.inCall:
			k.watch(t.end)
		case t.renewAt.Sub(now) > t.length/12:
			k.watch(t.renewAt)
		default:
			t.inCall, due = true, append(due, item)
			k.watch(t.end)
		}
		if k.held[item] = t; t.lapsed && !t.inCall {
			delete(k.held, item)
		}
	}
	k.work.Go(func() {
		if len(lapsed) > 0 && k.options.Lapsed != nil {
			k.options.Lapsed(lapsed)
		}
		var calls errgroup.Group
		if k.options.Calls > 0 {
			calls.SetLimit(k.options.Calls)
		}
		for batch := range slices.Chunk(due, k.options.Batch) {
			calls.Go(func() error { k.renew(batch); return nil })
		}
		_ = calls.Wait() // they return no error
	})
}

func (k *Keeper[T]) renew(items []T) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(k.ctx, min(k.options.Length(items[0])/3, retry.CallTimeout))
	defer cancel()
	errs := k.options.Renew(ctx, items)
	k.mu.Lock()
	for i, item := range items {
		switch t := k.held[item]; {
		case errs[i] == nil:
			k.begin(item, began)
		case t.lapsed || errors.Is(errs[i], queue.ErrLeaseLost):
			delete(k.held, item)
		default:
			t.inCall, t.renewAt = false, time.Now().Add(min(t.length/10, time.Until(t.end)))
			k.held[item] = t
			k.watch(t.renewAt)
		}
	}
	k.returned.Broadcast()
	k.mu.Unlock()
	if k.options.Renewed != nil {
		k.options.Renewed(items, errs)
	}
}
