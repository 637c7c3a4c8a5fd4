package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/envelope"
	"github.com/millrace/millrace/internal/relay"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/queue"
)

// WalkDead implements [queue.Admin]. It browses without locks, so a listing disturbs nothing. To
// move or delete a dead letter it has to lock those before it too, until the walk ends.
func (q *Queue) WalkDead(ctx context.Context, filter queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) (int, error) {
	if err := q.readable(); err != nil {
		return 0, err
	}
	total, unseen := 0, 0
	// The retry queue is first, so that a job that dies again there is not seen twice.
	for _, e := range q.sources {
		expected := e.partitionedDead(ctx)
		w := &walk{source: e, held: map[int64]*received{}}
		w.receiver = e.newReceiver(azservicebus.ReceiverOptions{SubQueue: azservicebus.SubQueueDeadLetter})
		stopped, err := w.run(ctx, &filter, visit)
		total += int(w.done.Load())
		if err != nil || stopped {
			return total, err
		}
		unseen += max(expected-w.seen, 0)
	}
	if unseen > 0 {
		return total, fmt.Errorf("%s is partitioned, and the service did not show %d of its dead letters: repeat a redrive or a purge to reach them", q.target, unseen)
	}
	return total, nil
}

// partitionedDead counts the dead letters of an entity that is known to be partitioned, and is
// otherwise zero. There a peek is answered by one partition, so browsing can pass over the others.
func (e *entity) partitionedDead(ctx context.Context) int {
	owner := e
	if e.kind == KindSubscription {
		owner = e.q.target
	}
	if s := owner.known.Load(); s == nil || !s.Partitioned {
		return 0
	}
	c, _ := e.count(ctx) // the walk needs no management endpoint
	return int(c.dead)
}

func deadLetterOf(m *received) queue.DeadLetter {
	message, e := decode(m)
	letter := queue.DeadLetter{Message: message}
	reason, description := value(m.DeadLetterReason), value(m.DeadLetterErrorDescription)
	if e.Class != "" && string(e.Class) == reason {
		letter.Cause, letter.Time = queue.Cause{Job: e.Job, Class: e.Class, Reason: description}, e.Buried
	} else {
		reason = cmp.Or(strings.Trim(reason+": "+description, ": "), "no reason was given")
		letter.Cause, letter.Time = queue.Cause{Job: relay.JobName(message.Body), Class: queue.External, Reason: reason}, value(m.EnqueuedTime)
	}
	return letter
}

// walk is a pass over one dead-letter queue. The service cannot hand out a message by its number,
// so the walk receives until it has the one that it wants.
type walk struct {
	source   *entity
	receiver *link[*azservicebus.Receiver]
	// exhausted means that a receive has come back empty.
	exhausted bool
	// seen counts the dead letters that were browsed.
	seen     int
	removals errgroup.Group
	failed   atomic.Bool
	done     atomic.Int64

	mu sync.Mutex
	// held has the locks, by sequence number.
	held         map[int64]*received
	stopRenewing func()
}

// verdict is a fate that is still to be carried out.
type verdict struct {
	number int64
	fate   queue.Fate
}

func (w *walk) run(ctx context.Context, filter *queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) (stopped bool, err error) {
	w.removals.SetLimit(pageSize)
	defer func() { err = cmp.Or(err, w.letGo(ctx)) }()

	var missed []verdict
	for m, err := range through(w.receiver).scan(ctx) {
		if err = cmp.Or(err, ctx.Err()); err != nil || w.failed.Load() {
			return false, err
		}
		w.seen++
		letter := deadLetterOf(m)
		if !filter.Match(&letter) {
			continue
		}
		fate := visit(letter)
		if stopped = fate == queue.Stop; stopped {
			break
		}
		if fate == queue.Keep {
			continue
		}
		if found, err := w.carryOut(ctx, m, fate); err != nil {
			return false, err
		} else if !found {
			missed = append(missed, verdict{*m.SequenceNumber, fate})
		}
	}
	return stopped, w.catchUp(ctx, missed)
}

// catchUp tries again for the dead letters that another reader had locked.
func (w *walk) catchUp(ctx context.Context, missed []verdict) error {
	if len(missed) == 0 {
		return nil
	}
	if err := w.letGo(ctx); err != nil {
		return err
	}
	w.exhausted = false
	locked := 0
	for _, v := range missed {
		page, err := through(w.receiver).peek(ctx, v.number, 1)
		if err != nil {
			return err
		}
		if len(page) == 0 || *page[0].SequenceNumber != v.number {
			continue // the other reader has dealt with it
		}
		if found, err := w.carryOut(ctx, page[0], v.fate); err != nil {
			return err
		} else if !found {
			locked++
		}
	}
	if locked > 0 {
		return fmt.Errorf("%s: another reader has locked %d dead letters: try again when it is done, or its locks have run out", w.source, locked)
	}
	return nil
}

// carryOut revives or discards m, and reports whether it could be locked.
func (w *walk) carryOut(ctx context.Context, m *received, fate queue.Fate) (found bool, err error) {
	lock, err := w.lock(ctx, *m.SequenceNumber)
	if lock == nil {
		return false, err
	}
	if fate == queue.Revive {
		if err := w.source.q.revive(ctx, m); err != nil {
			return true, err
		}
	}
	// Once the copy is written, the original should go even if the walk is cancelled.
	w.removals.Go(func() error {
		if err := w.dispose(context.WithoutCancel(ctx), lock, complete); err != nil {
			w.failed.Store(true)
			return err
		}
		w.done.Add(1)
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.held, *lock.SequenceNumber)
		return nil
	})
	return true, nil
}

func (q *Queue) revive(ctx context.Context, m *received) error {
	message, _ := decode(m)
	out := q.copyOf(m, uuid.NewString(), envelope.Redriven(&message))
	out.Header = nil // no expiry
	send := func(ctx context.Context) error { return q.retries.send(ctx, out) }
	err := retry.Do(ctx, send)
	if errors.Is(err, queue.ErrTooLarge) {
		// A foreign message at the size limit goes back under a new ID, rather than not at all.
		delete(out.ApplicationProperties, envelope.Header)
		err = retry.Do(ctx, send)
	}
	return err
}

// lock returns the lock on the message with this number, or nil if the service does not offer it.
func (w *walk) lock(ctx context.Context, number int64) (*received, error) {
	for {
		w.mu.Lock()
		lock := w.held[number]
		w.mu.Unlock()
		if lock != nil || w.exhausted {
			return lock, nil
		}
		page, err := through(w.receiver).fetch(ctx)
		if err != nil {
			return nil, err
		}
		w.exhausted = len(page) == 0
		w.mu.Lock()
		for _, m := range page {
			w.held[*m.SequenceNumber] = byToken(m)
		}
		w.mu.Unlock()
		if w.stopRenewing == nil && len(page) > 0 {
			w.startRenewing(ctx, w.source.lock.lease(w.source.known.Load(), time.Now(), time.Time{}, value(page[0].LockedUntil)))
		}
	}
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
				if errors.Is(err, queue.ErrLeaseLost) && w.held[*lock.SequenceNumber] == lock {
					delete(w.held, *lock.SequenceNumber)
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
	w.eachLock(func(lock *received) { _ = w.dispose(ctx, lock, abandon(nil)) })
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
