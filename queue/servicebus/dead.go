package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/internal/core/wire"
	"github.com/millrace/millrace/queue"
)

// WalkDead implements [queue.Admin]. It browses without locks, so a listing disturbs nothing. To
// move or delete a dead letter it has to lock those before it too, until the walk ends. With
// partitions it locks all that it sees.
func (q *Queue) WalkDead(ctx context.Context, filter queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) (int, error) {
	if err := q.readable(); err != nil {
		return 0, err
	}
	var total, left int
	// The retry queue is first, so that a job that dies again there is not seen twice.
	for _, e := range q.sources {
		w := &walk{source: e, held: map[int64]*received{}}
		w.receiver = e.newReceiver(azservicebus.ReceiverOptions{SubQueue: azservicebus.SubQueueDeadLetter})
		stopped, err := w.run(ctx, &filter, visit)
		total, left = total+int(w.done.Load()), left+w.withheld
		if err != nil {
			return total, err
		} else if stopped {
			break
		}
	}
	if left > 0 {
		return total, fmt.Errorf("%s: at least %d dead letters were out of reach, as another reader has locked them or the service is busy: try again", q.target, left)
	}
	return total, nil
}

func deadLetterOf(m *received) queue.DeadLetter {
	message, e := decode(m)
	letter := queue.DeadLetter{Message: message}
	reason, description := value(m.DeadLetterReason), value(m.DeadLetterErrorDescription)
	if e.Class != "" && string(e.Class) == reason {
		letter.Cause, letter.Time = queue.Cause{Job: e.Job, Class: e.Class, Reason: description}, e.Buried
	} else {
		reason = cmp.Or(strings.Trim(reason+": "+description, ": "), "no reason was given")
		letter.Cause, letter.Time = queue.Cause{Job: wire.JobName(message.Body), Class: queue.External, Reason: reason}, value(m.EnqueuedTime)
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
	// withheld counts the dead letters that the service would not hand over.
	withheld int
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

func (w *walk) browser() access { return through(w.receiver).patiently() }

// letters yields the dead letters that are there now.
func (w *walk) letters(ctx context.Context) (iter.Seq2[*received, error], error) {
	last, err := w.browser().last(ctx)
	if expected := w.source.partitionedDead(ctx); expected > 0 || last == unbounded {
		return w.receiveAll(ctx, expected), err
	}
	return w.browser().scan(ctx, last), err
}

func (w *walk) run(ctx context.Context, filter *queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) (stopped bool, err error) {
	w.removals.SetLimit(pageSize)
	defer func() { err = cmp.Or(err, w.letGo(ctx)) }()

	letters, err := w.letters(ctx)
	if err != nil {
		return false, err
	}
	var missed []verdict
	for m, err := range letters {
		if err = cmp.Or(err, ctx.Err()); err != nil || w.failed.Load() {
			return false, err
		}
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
			missed = append(missed, verdict{value(m.SequenceNumber), fate})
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
	for _, v := range missed {
		page, err := w.browser().peek(ctx, v.number, 1)
		if err != nil {
			return err
		}
		if len(page) == 0 || *page[0].SequenceNumber != v.number {
			continue // the other reader has dealt with it
		}
		if found, err := w.carryOut(ctx, page[0], v.fate); err != nil {
			return err
		} else if !found {
			w.withheld++
		}
	}
	return nil
}

// carryOut revives or discards m, and reports whether it could be locked.
func (w *walk) carryOut(ctx context.Context, m *received, fate queue.Fate) (found bool, err error) {
	lock, err := w.lock(ctx, value(m.SequenceNumber))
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
		delete(w.held, value(lock.SequenceNumber))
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
	if lacksSession(err) && !q.sessions.Swap(true) {
		return q.revive(ctx, m)
	}
	if errors.Is(err, queue.ErrTooLarge) {
		// A foreign message at the size limit goes back under a new ID, rather than not at all.
		delete(out.ApplicationProperties, envelope.Header)
		err = retry.Do(ctx, send)
	}
	return err
}
