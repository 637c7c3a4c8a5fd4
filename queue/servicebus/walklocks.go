package servicebus

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// lock returns the lock on the message with this number, or nil if the service does not offer it.
func (w *walk) lock(ctx context.Context, number int64) (*received, error) {
	for {
		w.mu.Lock()
		lock := w.held[number]
		w.mu.Unlock()
		if lock != nil || w.exhausted {
			return lock, nil
		}
		page, err := w.receive(ctx, longSilence)
		if err != nil {
			return nil, err
		}
		w.exhausted = len(page) == 0
	}
}

// receive locks a page of dead letters, and keeps them locked.
func (w *walk) receive(ctx context.Context, wait time.Duration) ([]*received, error) {
	page, err := w.browser().fetch(ctx, pageSize, wait)
	w.mu.Lock()
	for _, m := range page {
		w.held[value(m.SequenceNumber)] = byToken(m)
	}
	w.mu.Unlock()
	if w.stopRenewing == nil && len(page) > 0 {
		w.startRenewing(ctx, w.source.lock.lease(w.source.known.Load(), time.Now(), time.Time{}, value(page[0].LockedUntil)))
	}
	return page, err
}

func (w *walk) startRenewing(ctx context.Context, lease time.Duration) {
	ctx, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for retry.Sleep(ctx, lease/3) {
			w.eachLock(func(lock *received) {
				err := retry.Do(ctx, func(ctx context.Context) error {
					return w.receiver.do(ctx, func(r *azservicebus.Receiver) error { return r.RenewMessageLock(ctx, byToken(lock), nil) })
				})
				w.mu.Lock()
				defer w.mu.Unlock()
				if errors.Is(err, queue.ErrLeaseLost) && w.held[value(lock.SequenceNumber)] == lock {
					delete(w.held, value(lock.SequenceNumber))
				}
			})
		}
	})
	w.stopRenewing = func() {
		cancel()
		renewing.Wait()
	}
}

// letGo waits for the removals and releases the other locks. One that it cannot release runs out.
func (w *walk) letGo(ctx context.Context) error {
	err := w.removals.Wait()
	if w.stopRenewing != nil {
		w.stopRenewing()
		w.stopRenewing = nil
	}
	// This link has credit left, and would be handed what is released. The next one has none.
	w.receiver.shut()
	defer w.receiver.shut()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), retry.CallTimeout)
	defer cancel()
	w.eachLock(func(lock *received) { _ = w.dispose(ctx, lock, abandon) })
	clear(w.held)
	return err
}

func (w *walk) eachLock(do func(*received)) {
	w.mu.Lock()
	locks := slices.Collect(maps.Values(w.held))
	w.mu.Unlock()
	for page := range slices.Chunk(locks, pageSize) {
		each(len(page), func(i int) error {
			do(page[i])
			return nil
		})
	}
}

func (w *walk) dispose(ctx context.Context, lock *received, how disposition) error {
	return retry.Do(ctx, func(ctx context.Context) error {
		return w.receiver.do(ctx, func(r *azservicebus.Receiver) error { return how(ctx, r, lock) })
	})
}
