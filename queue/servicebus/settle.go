package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/internal/core/wire"
	"github.com/millrace/millrace/queue"
)

const (
	// oneAttempt ends a settlement before the SDK tries it again, at 3.2 seconds or later whatever
	// its options say. On the link, that second try reports success for a message that the service
	// refused as busy, and after a lost connection it breaks the new one.
	oneAttempt = 3 * time.Second

	maxReasonBytes = 4096
	maxJobBytes    = 256
)

// receipt is a delivery's lock, and how far its settlement got.
type receipt struct {
	source  *entity
	message *received
	// The message came through one of these.
	receiver *azservicebus.Receiver
	session  *session

	// stays means that a retry cannot be a copy: the message is in a group, or has no room for an
	// envelope.
	stays bool
	// copyID stays the same when a copy is sent again, so that duplicate detection can drop it.
	copyID                 string
	copied, tried, settled bool
}

// settler is a plain or a session receiver.
type settler interface {
	CompleteMessage(context.Context, *received, *azservicebus.CompleteMessageOptions) error
	AbandonMessage(context.Context, *received, *azservicebus.AbandonMessageOptions) error
	DeadLetterMessage(context.Context, *received, *azservicebus.DeadLetterOptions) error
}

// disposition is one way to end a lock.
type disposition func(context.Context, settler, *received) error

func complete(ctx context.Context, s settler, m *received) error {
	return s.CompleteMessage(ctx, m, nil)
}

func abandon(ctx context.Context, s settler, m *received) error {
	return s.AbandonMessage(ctx, m, nil)
}

// deadLetter puts the class and the reason where other tools look for them.
func deadLetter(e envelope.Envelope) disposition {
	options := &azservicebus.DeadLetterOptions{Reason: new(string(e.Class)), ErrorDescription: new(e.Reason)}
	e.Reason = ""
	options.PropertiesToModify = map[string]any{envelope.Header: e.String()}
	return func(ctx context.Context, s settler, m *received) error { return s.DeadLetterMessage(ctx, m, options) }
}

func shorten(text string, bytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "")
}

// byToken returns m in the form that the SDK settles through the management link. A renewal needs
// a copy too, since the SDK writes to it.
func byToken(m *received) *received {
	token := *m
	token.RawAMQPMessage, token.Body, token.ApplicationProperties = nil, nil, nil
	return &token
}

func (q *Queue) receiptOf(d *queue.Delivery) (*receipt, error) {
	r, ok := d.Receipt.(*receipt)
	switch {
	case q.life.Err() != nil:
		return nil, queue.ErrClosed
	case !ok || r.source.q != q:
		return nil, fmt.Errorf("%w: the delivery did not come from this queue", queue.ErrLeaseLost)
	case r.settled || r.session != nil && r.session.ctx.Err() != nil:
		return nil, queue.ErrLeaseLost
	}
	return r, nil
}

// Extend implements [queue.Queue].
func (q *Queue) Extend(ctx context.Context, deliveries []*queue.Delivery) []error {
	return each(len(deliveries), func(i int) error {
		r, err := q.receiptOf(deliveries[i])
		if err != nil {
			return err
		}
		return r.renew(ctx)
	})
}

func (r *receipt) renew(ctx context.Context) error {
	if r.session != nil {
		return r.session.renew(ctx)
	}
	r.source.markHeld()
	err := r.source.receiver.do(ctx, func(receiver *azservicebus.Receiver) error {
		return receiver.RenewMessageLock(ctx, byToken(r.message), nil)
	})
	if errors.Is(err, queue.ErrLeaseLost) {
		r.source.inHand.remove(lockKey{number: value(r.message.SequenceNumber)})
	}
	return err
}

// Settle implements [queue.Queue]. A release writes a scheduled copy and completes the original. A
// job that is in a group, or too large to copy, stays locked until it is due.
func (q *Queue) Settle(ctx context.Context, settlements []queue.Settlement) []error {
	return each(len(settlements), func(i int) error {
		s := &settlements[i]
		r, err := q.receiptOf(s.Delivery)
		if err != nil {
			return err
		}
		err = q.settle(ctx, r, s)
		if r.settled = err == nil; r.session == nil {
			r.source.inHand.remove(lockKey{number: value(r.message.SequenceNumber)})
		}
		return err
	})
}

func (q *Queue) settle(ctx context.Context, r *receipt, s *queue.Settlement) error {
	switch s.Action {
	case queue.Ack:
		return r.remove(ctx, progress{step: stepComplete})
	case queue.Bury:
		e := envelope.For(s)
		e.Job, e.Reason = shorten(e.Job, maxJobBytes), shorten(e.Reason, maxReasonBytes)
		return r.remove(ctx, progress{step: stepDeadLetter, Envelope: e})
	case queue.Release, queue.Bounce:
	default:
		return queue.Permanent(fmt.Errorf("%d is not a way to settle a delivery", s.Action))
	}

	switch {
	case !r.stays:
		if err := q.copy(ctx, r, s); err != nil {
			return err
		}
		return r.remove(ctx, progress{step: stepComplete})
	case r.session != nil:
		return r.session.release(ctx, r, s)
	case r.isLastDelivery():
		return q.buryInstead(ctx, r, *s)
	case s.Delay <= 0:
		return r.dispose(ctx, abandon)
	}
	if err := r.renew(ctx); err != nil {
		return err
	}
	held := &receipt{source: r.source, message: byToken(r.message)}
	due, lease := time.Now().Add(s.Delay), s.Delivery.Lease
	q.spawn(func() { held.holdUntil(q.life, due, lease) })
	return nil
}

// isLastDelivery reports whether abandoning the message is known to make it a dead letter.
func (r *receipt) isLastDelivery() bool {
	s := r.source.known.Load()
	return s != nil && s.MaxDeliveryCount > 0 && int64(r.message.DeliveryCount) >= int64(s.MaxDeliveryCount)
}

// buryInstead dead-letters a message whose release the service would turn into a dead letter
// anyway, with no word of the cause and without the consumer knowing.
func (q *Queue) buryInstead(ctx context.Context, r *receipt, s queue.Settlement) error {
	reason := fmt.Sprintf("cut short by the entity's MaxDeliveryCount of %d: %s", r.source.settings().MaxDeliveryCount, s.Cause.Reason)
	s.Action, s.Cause.Reason = queue.Bury, strings.TrimSuffix(reason, ": ")
	s.Cause.Job, s.Cause.Class = cmp.Or(s.Cause.Job, wire.JobName(s.Delivery.Body)), cmp.Or(s.Cause.Class, queue.External)
	err := q.settle(ctx, r, &s)
	if err == nil {
		s.Delivery.Buried = &s.Cause
	}
	return err
}

func (q *Queue) copy(ctx context.Context, r *receipt, s *queue.Settlement) error {
	if r.copied {
		return nil
	}
	// A copy of a message that is no longer ours would run the job twice.
	if err := r.renew(ctx); err != nil {
		return err
	}
	if r.copyID == "" {
		r.copyID = uuid.NewString()
	}
	if err := q.retries.send(ctx, q.copyOf(r.message, r.copyID, envelope.For(s))); err != nil {
		return fmt.Errorf("write the copy for a retry: %w", err)
	}
	r.copied = true
	return nil
}

// holdUntil delays a message that cannot be copied, by keeping its lock.
func (r *receipt) holdUntil(ctx context.Context, due time.Time, lease time.Duration) {
	for retry.Sleep(ctx, min(time.Until(due), lease/3)) {
		if !time.Now().Before(due) {
			_ = retry.Do(ctx, func(ctx context.Context) error { return r.dispose(ctx, abandon) })
			return
		}
		if queue.IsPermanent(retry.Do(ctx, r.renew)) {
			return
		}
	}
}

// remove takes the message off the queue.
func (r *receipt) remove(ctx context.Context, end progress) error {
	if r.session != nil {
		return r.session.remove(ctx, r, end)
	}
	return r.dispose(ctx, end.disposition())
}

// dispose ends a plain message's lock: on the link that brought the message the first time,
// and by its token after that, or if the link is gone.
func (r *receipt) dispose(ctx context.Context, how disposition) error {
	return r.source.receiver.do(ctx, func(receiver *azservicebus.Receiver) error {
		if r.tried || receiver != r.receiver {
			return how(ctx, receiver, byToken(r.message))
		}
		r.tried = true
		return attemptOnce(ctx, how, receiver, r.message)
	})
}

func attemptOnce(ctx context.Context, how disposition, s settler, m *received) error {
	attempt, cancel := context.WithTimeout(ctx, oneAttempt)
	defer cancel()
	err := how(attempt, s, m)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return errors.New("the settlement was not confirmed: the service is busy or out of reach")
	}
	return err
}
