package servicebus

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/core/lease"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/millrace/millrace/internal/core/retry"
)

// walkLocks is a walk's link to one dead-letter queue, and the locks that it holds there. The
// service cannot hand out a message by its number, so those ahead of it have to be locked too.
// Only settle may be called from several goroutines.
type walkLocks struct {
	source *entity
	link   *link[*azservicebus.Receiver]
	reader reader
	keeper *lease.Keeper[*received]
	// held has the locks by sequence number, and length is how long each lasts.
	held   map[int64]*received
	length time.Duration
	// exhausted means that a receive has come back empty.
	exhausted bool
}

func newWalkLocks(ctx context.Context, e *entity) *walkLocks {
	l := &walkLocks{source: e, held: map[int64]*received{}}
	l.link = e.newReceiver(azservicebus.ReceiverOptions{SubQueue: azservicebus.SubQueueDeadLetter})
	l.reader = readerOf(l.link).retrying()
	l.keeper = lease.Keep(ctx, lease.Options[*received]{
		Batch: pageSize, Calls: 1,
		Length: func(*received) time.Duration { return l.length },
		Renew: func(ctx context.Context, locks []*received) []error {
			return each(locks, func(m *received) error { return renewLock(ctx, l.link, m) })
		},
	})
	return l
}

// acquire returns the lock on the message with this number, or nil if the service does not offer it.
func (l *walkLocks) acquire(ctx context.Context, number int64) (*received, error) {
	for !l.keeper.Holds(l.held[number]) {
		if l.exhausted {
			return nil, nil
		}
		page, err := l.receive(ctx, lockedWait)
		if err != nil {
			return nil, err
		}
		l.exhausted = len(page) == 0
	}
	return l.held[number], nil
}

// receive locks a page of dead letters, and keeps them locked.
func (l *walkLocks) receive(ctx context.Context, wait time.Duration) ([]*received, error) {
	page, err := l.reader.fetch(ctx, pageSize, wait)
	for _, m := range page {
		if l.length == 0 {
			l.length = l.source.leaseUntil(time.Time{}, value(m.LockedUntil))
		}
		lock := byToken(m)
		l.held[value(m.SequenceNumber)] = lock
		l.keeper.Hold(lock, time.Now())
	}
	return page, err
}

// settle ends a lock, and repeats the call after a passing fault.
func (l *walkLocks) settle(ctx context.Context, lock *received, step step) error {
	defer l.keeper.Drop(lock)
	return l.reader(ctx, func(ctx context.Context, r anyReceiver) error { return outcome{step: step}.apply(ctx, r, lock) })
}

// release gives up the locks that are still held. One that it cannot give up runs out.
func (l *walkLocks) release(ctx context.Context) {
	l.keeper.Close()
	// This link has credit left, and would be handed what is released. The next one has none.
	l.link.close()
	defer l.link.close()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), retry.CallTimeout)
	defer cancel()
	for page := range slices.Chunk(slices.Collect(maps.Values(l.held)), pageSize) {
		each(page, func(lock *received) error { return l.settle(ctx, lock, stepRetry) })
	}
}
