package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/queue"
)

// pageSize is how many messages an operator's command asks for at once.
const pageSize = 100

// Counts implements [queue.Admin]. The service counts running jobs as ready, and tells nothing to
// a credential without the Manage right.
func (q *Queue) Counts(ctx context.Context) (queue.Counts, error) {
	if err := q.readable(); err != nil || q.manager == nil {
		return queue.Counts{}, err
	}
	var ready, delayed, dead int
	for _, e := range q.entities() {
		c, err := e.count(ctx)
		if errors.Is(err, errDenied) {
			// A wrong key is refused in the same way, and is an error.
			return queue.Counts{}, retry.Do(ctx, q.prove)
		} else if err != nil {
			return queue.Counts{}, err
		}
		ready, delayed, dead = ready+int(c.active), delayed+int(c.scheduled), dead+int(c.dead)
	}
	return queue.Counts{Ready: &ready, Delayed: &delayed, Dead: &dead}, nil
}

// prove checks that the credential may send, or else that it may listen.
func (q *Queue) prove(ctx context.Context) error {
	_, err := q.target.sender.get(ctx)
	if errors.Is(err, errDenied) {
		return q.listenFully(ctx)
	}
	return err
}

type counts struct{ active, scheduled, dead int32 }

func (e *entity) count(ctx context.Context) (c counts, err error) {
	err = retry.Do(ctx, func(ctx context.Context) error {
		var err error
		switch manager := e.q.manager; e.kind {
		case KindQueue:
			r, readErr := manager.GetQueueRuntimeProperties(ctx, e.path, nil)
			if err = readErr; r != nil {
				c = counts{r.ActiveMessageCount, r.ScheduledMessageCount, r.DeadLetterMessageCount}
				return nil
			}
		case KindTopic:
			r, readErr := manager.GetTopicRuntimeProperties(ctx, e.path, nil)
			if err = readErr; r != nil {
				c = counts{scheduled: r.ScheduledMessageCount}
				return nil
			}
		case KindSubscription:
			r, readErr := manager.GetSubscriptionRuntimeProperties(ctx, e.topic, e.path, nil)
			if err = readErr; r != nil {
				c = counts{active: r.ActiveMessageCount, dead: r.DeadLetterMessageCount}
				return nil
			}
		}
		return cmp.Or(e.explain(err), e.missing())
	})
	return c, err
}

// Peek implements [queue.Admin]. Running jobs show too. It cannot see jobs that are scheduled on a
// topic, nor, where there are sessions, those in a session that is locked or has nothing due.
func (q *Queue) Peek(ctx context.Context, limit int) ([]queue.Message, error) {
	if err := retry.Do(ctx, q.listen); err != nil || limit <= 0 {
		return nil, err
	}
	var messages []queue.Message
	show := func(use access) (more bool, err error) {
		for m, err := range use.scan(ctx) {
			if err != nil {
				return false, err
			}
			message, _ := decode(m)
			if messages = append(messages, message); len(messages) == limit {
				return false, nil
			}
		}
		return true, nil
	}
	for _, e := range q.sources {
		var err error
		if q.sessions.Load() {
			_, err = e.eachSession(ctx, azservicebus.ReceiveModePeekLock, show)
		} else {
			_, err = show(through(e.receiver))
		}
		if err != nil {
			return nil, err
		}
		if len(messages) == limit {
			break
		}
	}
	return messages, nil
}

// Purge implements [queue.Admin]. Running jobs stay. If others are out of reach, as for
// [Queue.Peek], it deletes the rest and returns an error that says so.
func (q *Queue) Purge(ctx context.Context) error {
	if err := retry.Do(ctx, q.listen); err != nil {
		return err
	}
	q.giveBackSpare()
	locked := 0
	for _, e := range q.sources {
		n, err := e.purge(ctx)
		if err != nil {
			return err
		}
		locked += n
	}
	if locked > 0 {
		return fmt.Errorf("workers hold %d ordered groups, which were not purged: stop the workers and purge again", locked)
	}
	if q.manager == nil || !q.sessions.Load() && q.target == q.retries {
		return nil
	}
	if c, _ := q.Counts(ctx); value(c.Delayed) > 0 {
		return fmt.Errorf("%w: %d delayed jobs were not purged, as Service Bus hides them on a topic or in a session until they are due", queue.ErrUnsupported, *c.Delayed)
	}
	return nil
}

// purge empties the entity, and returns how many sessions it had to leave.
func (e *entity) purge(ctx context.Context) (locked int, err error) {
	empty := func(use access) (bool, error) {
		if err := e.cancelScheduled(ctx, use); err != nil {
			return false, err
		}
		return true, use.drain(ctx)
	}
	if e.q.sessions.Load() {
		return e.eachSession(ctx, azservicebus.ReceiveModeReceiveAndDelete, empty)
	}
	deleter := e.newReceiver(azservicebus.ReceiverOptions{ReceiveMode: azservicebus.ReceiveModeReceiveAndDelete})
	defer deleter.shut()
	_, err = empty(through(deleter))
	return 0, err
}

func (e *entity) cancelScheduled(ctx context.Context, use access) error {
	if e.kind != KindQueue {
		return nil
	}
	var numbers []int64
	cancel := func() error {
		// One at a time, since a message that has come due fails the whole call.
		errs := each(len(numbers), func(i int) error {
			return retry.Do(ctx, func(ctx context.Context) error {
				return e.sender.do(ctx, func(sender *azservicebus.Sender) error {
					if err := sender.CancelScheduledMessages(ctx, numbers[i:i+1], nil); codeOf(err) != azservicebus.CodeNotFound {
						return err
					}
					return nil
				})
			})
		})
		numbers = numbers[:0]
		return cmp.Or(errs...)
	}
	for m, err := range use.scan(ctx) {
		if err == nil && m.State == azservicebus.MessageStateScheduled {
			if numbers = append(numbers, *m.SequenceNumber); len(numbers) == pageSize {
				err = cancel()
			}
		}
		if err != nil {
			return err
		}
	}
	return cancel()
}

// eachSession locks each session that has messages in turn, until visit wants no more. It returns
// how many were locked already.
func (e *entity) eachSession(ctx context.Context, mode azservicebus.ReceiveMode, visit func(access) (more bool, err error)) (locked int, err error) {
	ids, err := e.sessionIDs(ctx)
	if err != nil {
		return 0, err
	}
	for _, id := range ids {
		held := newLink(e, func(ctx context.Context) (*azservicebus.SessionReceiver, error) {
			return e.acceptSession(ctx, id, &azservicebus.SessionReceiverOptions{ReceiveMode: mode})
		})
		more, err := visit(through(held))
		held.shut()
		if errors.Is(err, errLocked) {
			locked++
		} else if err != nil || !more {
			return locked, err
		}
	}
	return locked, nil
}

// sessionIDs lists them all first, since emptying a session moves the later ones up a page.
func (e *entity) sessionIDs(ctx context.Context) (ids []string, err error) {
	err = retry.Do(ctx, func(ctx context.Context) error {
		var pager *runtime.Pager[azservicebus.ListSessionsResponse]
		if e.kind == KindSubscription {
			pager = e.q.client.NewListSessionsForSubscriptionPager(e.topic, e.path, nil)
		} else {
			pager = e.q.client.NewListSessionsForQueuePager(e.path, nil)
		}
		for ids = nil; pager.More(); {
			page, err := pager.NextPage(ctx)
			if err != nil {
				return e.explain(err)
			}
			ids = append(ids, page.Sessions...)
		}
		return nil
	})
	return ids, err
}
