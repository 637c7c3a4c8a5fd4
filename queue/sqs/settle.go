package sqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/core/relay"
	"github.com/millrace/millrace/queue"
)

const (
	// capMargin keeps a lease short of the service's twelve hours, which it refuses to pass.
	capMargin = time.Minute
	// lastLease is the shortest that a lease becomes near that limit. It gives the job time to stop.
	lastLease = 30 * time.Second
)

// Extend implements [queue.Queue]. No lease lasts past twelve hours from its receive. Near that
// time it shortens Delivery.Lease, and it reports the lease lost while the message is still hidden.
func (q *Queue) Extend(ctx context.Context, deliveries []*queue.Delivery) []error {
	if q.closed() {
		return slices.Repeat([]error{queue.ErrClosed}, len(deliveries))
	}
	for _, d := range deliveries {
		r := receiptOf(d)
		if r.shortened {
			d.Lease, r.shortened = r.lease, false
		}
		d.Lease = min(d.Lease, max(r.hideLimit(), lastLease))
	}
	errs := relay.Extend(ctx, steps{q}, deliveries)
	for i, d := range deliveries {
		if errs[i] == nil && receiptOf(d).hideLimit() < lastLease {
			q.log.Warn("a job has run for the 12 hours that SQS allows a lease; split the job", "id", d.ID)
			errs[i] = fmt.Errorf("%w: SQS ends a lease after 12 hours; split the job", queue.ErrLeaseLost)
		}
	}
	return errs
}

// Settle implements [queue.Queue]. A job that must wait in place becomes a dead letter if the
// queue's retention or redrive policy would end the wait, and [queue.Delivery.Buried] then says so.
func (q *Queue) Settle(ctx context.Context, settlements []queue.Settlement) []error {
	if q.closed() {
		return slices.Repeat([]error{queue.ErrClosed}, len(settlements))
	}
	q.rereadSettings(ctx)
	defer q.endSilence()
	return q.settle(ctx, settlements, true)
}

// settle ends the leases, except those of the released jobs that the driver is to hold.
func (q *Queue) settle(ctx context.Context, settlements []queue.Settlement, mayHold bool) []error {
	settlements = slices.Clone(settlements)
	holds := make([]bool, len(settlements))
	requests := slices.Clone(settlements)
	var calls sync.WaitGroup
	for i := range settlements {
		s, r := &settlements[i], receiptOf(settlements[i].Delivery)
		if !isRelease(s) {
			continue
		}
		hold := mayHold && q.mayHold(s)
		if r.cutShort = cmp.Or(r.cutShort, q.whyCutShort(s, hold)); r.cutShort != nil {
			s.Action, s.Cause = queue.Bury, *r.cutShort
			requests[i] = *s
			continue
		}
		if holds[i] = hold; hold {
			requests[i].Delay = max(s.Delay, 0) + r.lease
		}
		// The counts are stored first, so that the next worker to get the message finds them.
		if r.inPlace && !r.lapsed() {
			calls.Go(func() { q.counts.save(ctx, s, hold) })
		}
	}
	calls.Wait()

	errs := relay.Settle(ctx, steps{q}, requests)
	for i, err := range errs {
		s, r := &settlements[i], receiptOf(settlements[i].Delivery)
		if lost := errors.Is(err, queue.ErrLeaseLost); err == nil || lost {
			q.advance(s, holds[i], lost)
		}
		if err == nil && s.Action == queue.Bury {
			s.Delivery.Buried = r.cutShort
		}
		switch {
		case err != nil || !r.inPlace:
		case !isRelease(s):
			calls.Go(func() { q.counts.forget(ctx, r) })
		case !r.behind && s.Delay > max(r.hideLimit(), time.Second) && q.counts.state() == nil:
			q.log.Warn("a job may run early: SQS hides one that waits in place for 12 hours at most; give the queue a state", "id", s.Delivery.ID, "delay", s.Delay)
		}
	}
	calls.Wait()
	return errs
}

// hideLimit is the longest that the message can still be hidden under this receipt.
func (r *receipt) hideLimit() time.Duration {
	return max(time.Until(r.ends)-capMargin, 0).Truncate(time.Second)
}
