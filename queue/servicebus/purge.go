package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// Purge implements [queue.Admin]. Running jobs are out of its reach, with the rest of their groups,
// and so are jobs that are scheduled on a topic. It deletes the others, and returns an error that
// says how many are left.
func (q *Queue) Purge(ctx context.Context) error {
	if err := retry.Do(ctx, q.listen); err != nil {
		return err
	}
	q.giveBackSpare()
	left := 0
	for _, e := range q.sources {
		n, err := e.purge(ctx)
		if err != nil {
			return err
		}
		left += n
	}
	if left > 0 {
		return fmt.Errorf("%s: at least %d jobs were not purged, as workers hold them or the service is busy: stop the workers and purge again", q.target, left)
	}
	if q.target == q.retries || q.target.known.Load() == nil && q.busy() == nil {
		return nil
	}
	c, err := q.target.count(ctx)
	switch {
	case err != nil && !errors.Is(err, errIncomplete) && !errors.Is(err, errDenied):
		return fmt.Errorf("delayed jobs may be left, as they could not be counted: %w", err)
	case c.scheduled > 0:
		return fmt.Errorf("%w: %d delayed jobs were not purged, as Service Bus hides them on a topic until they are due", queue.ErrUnsupported, c.scheduled)
	}
	return nil
}

// purge deletes what a peek shows until it shows nothing, and returns how many it had to leave.
func (e *entity) purge(ctx context.Context) (left int, err error) {
	use, done := e.browse()
	defer done()
	use = use.patiently()
	last, err := use.last(ctx)
	for stuck := false; err == nil; {
		var found survey
		found, err = e.cancelScheduled(ctx, use, last)
		if err != nil || found.due+found.cancelled == 0 || stuck && found.due > 0 {
			return found.due, err
		}
		for session, count := range found.bySession {
			all, err := e.discard(ctx, session, count)
			if err != nil {
				return 0, err
			}
			stuck = stuck || !all
		}
	}
	return 0, err
}

// survey counts the messages that a scan has shown.
type survey struct {
	cancelled, due int
	// bySession divides up those that are due. It has one entry on an entity without sessions.
	bySession map[string]int
}

// cancelScheduled cancels the scheduled messages up to last, and counts the others.
func (e *entity) cancelScheduled(ctx context.Context, use access, last int64) (survey, error) {
	found := survey{bySession: map[string]int{}}
	var numbers []int64
	for m, err := range use.scan(ctx, last) {
		switch {
		case err != nil:
			return found, err
		case m.State == azservicebus.MessageStateScheduled && e.kind == KindQueue:
			found.cancelled++
			numbers = append(numbers, *m.SequenceNumber)
		case e.q.sessions.Load():
			found.due++
			found.bySession[value(m.SessionID)]++
		default:
			found.due++
			found.bySession[""]++
		}
		if len(numbers) == pageSize {
			if err := e.cancel(ctx, numbers); err != nil {
				return found, err
			}
			numbers = numbers[:0]
		}
	}
	return found, e.cancel(ctx, numbers)
}

// cancel makes a call for each, since a message that has come due fails the whole call.
func (e *entity) cancel(ctx context.Context, numbers []int64) error {
	return cmp.Or(each(len(numbers), func(i int) error {
		return retry.Do(ctx, func(ctx context.Context) error {
			return e.sender.do(ctx, func(sender *azservicebus.Sender) error {
				if err := sender.CancelScheduledMessages(ctx, numbers[i:i+1], nil); codeOf(err) != azservicebus.CodeNotFound {
					return err
				}
				return nil
			})
		})
	})...)
}

// discard deletes the first count messages of the entity or of a session, and reports whether the
// service gave them all up.
func (e *entity) discard(ctx context.Context, session string, count int) (all bool, err error) {
	const mode = azservicebus.ReceiveModeReceiveAndDelete
	if !e.q.sessions.Load() {
		deleter := e.newReceiver(azservicebus.ReceiverOptions{ReceiveMode: mode})
		defer deleter.shut()
		return through(deleter).patiently().take(ctx, count)
	}
	deleter := newLink(e, func(ctx context.Context) (*azservicebus.SessionReceiver, error) {
		return e.acceptSession(ctx, session, &azservicebus.SessionReceiverOptions{ReceiveMode: mode})
	})
	defer deleter.shut()
	if all, err = through(deleter).patiently().take(ctx, count); all {
		ctx, cancel := context.WithTimeout(ctx, retry.CallTimeout)
		defer cancel()
		_ = deleter.do(ctx, func(receiver *azservicebus.SessionReceiver) error {
			state, err := loadState(ctx, receiver)
			state.clear(ctx, receiver)
			return err
		})
	}
	if errors.Is(err, errLocked) || errors.Is(err, queue.ErrLeaseLost) {
		return false, nil
	}
	return all, err
}

// take receives count messages, and reports whether they all came.
func (use access) take(ctx context.Context, count int) (all bool, err error) {
	for count > 0 {
		page, err := use.fetch(ctx, min(count, pageSize), longSilence)
		if len(page) == 0 {
			return false, err
		}
		count -= len(page)
	}
	return true, nil
}
