package azqueue

import (
	"context"
	"slices"
	"time"

	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2/queueerror"

	"github.com/millrace/millrace/internal/core/azure"
	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/internal/core/relay"
	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// wasBare, as a dead letter's Encoding, says that a redrive takes the wrapper off again.
const wasBare = "bare"

// expiryMargin is the least life that a released message must have left when it is due. One with
// less is copied, as workers may be down or busy at that time.
const expiryMargin = 24 * time.Hour

// Extend implements [queue.Queue].
func (q *Queue) Extend(ctx context.Context, deliveries []*queue.Delivery) []error {
	if q.closed() {
		return slices.Repeat([]error{queue.ErrClosed}, len(deliveries))
	}
	return relay.Extend(ctx, steps{q}, deliveries)
}

// Settle implements [queue.Queue].
func (q *Queue) Settle(ctx context.Context, settlements []queue.Settlement) []error {
	if q.closed() {
		return slices.Repeat([]error{queue.ErrClosed}, len(settlements))
	}
	errs := relay.Settle(ctx, steps{q}, settlements)
	for i := range settlements {
		s := &settlements[i]
		if errs[i] == nil && s.Delay > maxHidden && (s.Action == queue.Release || s.Action == queue.Bounce) && keepsText(s) {
			q.log.Warn("a job will come back early: a Storage queue hides one that has no wrapper for 7 days at most", "id", s.Delivery.ID, "delay", s.Delay)
		}
	}
	return errs
}

// steps implements [relay.DeadQueue].
type steps struct{ *Queue }

func (q steps) Stays(s *queue.Settlement) bool {
	r := receiptOf(s.Delivery)
	// Left in place, a message with the default lifetime could be deleted unseen.
	expiresSoon := !r.expiresAt.IsZero() && s.Delivery.Expires.IsZero() && time.Until(r.expiresAt)-expiryMargin < min(s.Delay, maxHidden)
	return r.from == q.live && keepsText(s) && !expiresSoon
}

// keepsText reports whether a Release or Bounce must leave the message's text as it is.
func keepsText(s *queue.Settlement) bool {
	return s.Delivery.InPlace || s.Action == queue.Bounce && receiptOf(s.Delivery).envelope == nil
}

func (q steps) Hide(ctx context.Context, settlements []queue.Settlement) []error {
	return each(settlements, func(s *queue.Settlement, r *receipt) error {
		limit := maxHidden
		if !r.expiresAt.IsZero() {
			// The service refuses to hide a message past its expiry, and dates both to the second.
			limit = min(limit, time.Until(r.expiresAt).Truncate(time.Second)-time.Second)
		}
		if limit <= 0 {
			return nil // it is about to expire, so its lease cannot be changed
		}
		options := &sdk.UpdateMessageOptions{VisibilityTimeout: new(relay.Seconds(s.Delay, limit))}
		timeout := s.Delivery.Lease + retry.CallTimeout // a later reply would find the lease over
		return r.from.describe(q.update(ctx, &r.pop, timeout, func(ctx context.Context, pop string) (string, error) {
			response, err := r.from.client.UpdateMessage(ctx, r.id, pop, r.text, options)
			return value(response.PopReceipt), err
		}))
	})
}

func (q steps) Copy(ctx context.Context, settlements []queue.Settlement) []error {
	return each(settlements, func(s *queue.Settlement, r *receipt) (err error) {
		switch {
		case r.from == q.poison:
			_, err = q.live.put(ctx, r.redriven(&s.Delivery.Message), 0)
		case s.Action == queue.Bury:
			e := envelope.For(s)
			// A message that never ran here may be another program's. A redrive restores its bytes, at
			// the cost of its ID, which only a wrapper can keep.
			if r.bare() && (e.Class == queue.BadMessage || e.Class == queue.UnknownJob) {
				e.Encoding = wasBare
			}
			_, err = q.poison.put(ctx, r.rewrapped(e), 0)
		case keepsText(s):
			_, err = q.live.put(ctx, r.text, s.Delay)
		default:
			_, err = q.live.put(ctx, r.rewrapped(envelope.For(s)), s.Delay)
		}
		return err
	})
}

// rewrapped returns the message's text under e, or as it is if there is no room.
func (r *receipt) rewrapped(e envelope.Envelope) string {
	c := r.content
	if !relay.Fit(&e, c.room()) {
		return r.text
	}
	c.envelope = &e
	return c.text()
}

// bare reports that the message has no wrapper, or has one only to be a dead letter.
func (r *receipt) bare() bool { return r.envelope == nil || r.envelope.Encoding == wasBare }

// redriven returns the text that puts a dead letter back.
func (r *receipt) redriven(m *queue.Message) string {
	if r.bare() {
		return (&content{body: r.body, plain: r.plain}).text()
	}
	return r.rewrapped(envelope.Redriven(m))
}

func (steps) Delete(ctx context.Context, settlements []queue.Settlement) []error {
	return each(settlements, func(_ *queue.Settlement, r *receipt) error {
		err := r.pop.use(ctx, func(pop string) error {
			_, err := r.from.client.DeleteMessage(ctx, r.id, pop, nil)
			r.deleting = r.deleting || err != nil && !queue.IsPermanent(azure.Error(err))
			return err
		})
		if err == nil || r.deleting && queueerror.HasCode(err, queueerror.MessageNotFound) {
			r.pop.deleted()
			return nil
		}
		return r.from.describe(err)
	})
}

func each(settlements []queue.Settlement, do func(*queue.Settlement, *receipt) error) []error {
	errs := make([]error, len(settlements))
	for i := range settlements {
		errs[i] = do(&settlements[i], receiptOf(settlements[i].Delivery))
	}
	return errs
}
