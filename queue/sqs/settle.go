package sqs

import (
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
	// lastLease is the least that a lease is shortened to: the time that its job has to stop in.
	lastLease = 30 * time.Second
)

// Extend implements [queue.Queue]. No lease lasts past twelve hours from its receive. Near that
// time it shortens Delivery.Lease, and it reports the lease lost while the message is still hidden.
func (q *Queue) Extend(ctx context.Context, deliveries []*queue.Delivery) (errs []error) {
	if q.closed() {
		return slices.Repeat([]error{queue.ErrClosed}, len(deliveries))
	}
	for _, d := range deliveries {
		r := receiptOf(d)
		if r.shortened {
			d.Lease, r.shortened = r.lease, false
		}
		d.Lease = min(d.Lease, max(r.hideable(), lastLease))
	}
	for batch := range slices.Chunk(deliveries, maxBatch) {
		errs = append(errs, relay.Extend(ctx, steps{q}, batch)...)
	}
	for i, d := range deliveries {
		if errs[i] == nil && receiptOf(d).hideable() < lastLease {
			q.log.Warn("a job has run for the 12 hours that SQS allows a lease; split the job", "id", d.ID)
			errs[i] = fmt.Errorf("%w: SQS ends a lease after 12 hours; split the job", queue.ErrLeaseLost)
		}
	}
	return errs
}

// Settle implements [queue.Queue]. A job that must wait in place becomes a dead letter if the
// queue's retention or redrive policy would end the wait.
func (q *Queue) Settle(ctx context.Context, settlements []queue.Settlement) []error {
	if q.closed() {
		return slices.Repeat([]error{queue.ErrClosed}, len(settlements))
	}
	q.rereadSettings(ctx)
	defer q.endSilence()
	return q.settle(ctx, settlements, true)
}

func (q *Queue) settle(ctx context.Context, settlements []queue.Settlement, mayHold bool) (errs []error) {
	settlements = slices.Clone(settlements)
	holds := make([]bool, len(settlements))
	requests := make([]queue.Settlement, len(settlements))
	var calls sync.WaitGroup
	for i := range settlements {
		s := &settlements[i]
		r := receiptOf(s.Delivery)
		holds[i] = mayHold && q.mayHold(s)
		q.buryIfCutShort(s, holds[i])
		holds[i], requests[i] = holds[i] && isRelease(s), *s
		if holds[i] {
			requests[i].Delay = max(s.Delay, 0) + r.lease
		}
		// The counts go first, so that the next worker to get the message finds them.
		if r.inPlace && isRelease(s) && !r.lapsed() {
			calls.Go(func() { q.counts.save(ctx, s, holds[i]) })
		}
	}
	calls.Wait()

	for batch := range slices.Chunk(requests, maxBatch) {
		errs = append(errs, relay.Settle(ctx, steps{q}, batch)...)
	}
	for i, err := range errs {
		s := &settlements[i]
		if lost := errors.Is(err, queue.ErrLeaseLost); err == nil || lost {
			q.advance(s, holds[i], lost)
		}
		if err != nil {
			continue
		}
		q.announce(s)
		if r := receiptOf(s.Delivery); r.inPlace && !isRelease(s) {
			calls.Go(func() { q.counts.forget(ctx, r) })
		}
	}
	calls.Wait()
	return errs
}

// hideable is how much longer the lease can be made to last.
func (r *receipt) hideable() time.Duration {
	return max(time.Until(r.ends)-capMargin, 0).Truncate(time.Second)
}
