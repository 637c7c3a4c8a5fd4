package sqs

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

const (
	// pollPause separates two polls of one receive.
	pollPause = 20 * time.Millisecond
	// unprovenWait is how long polls must find nothing if the counts cannot show that the queue is empty.
	unprovenWait = 2 * emptyWait
	// nearlyAllHidden is close to the most messages that SQS hides. At that limit it delivers none.
	nearlyAllHidden = 115_000
)

// Receive implements [queue.Queue]. It waits at least a second on an empty queue, since a short
// poll can miss messages. When ctx ends, it waits up to 4 s for the poll under way and returns
// what that takes, which SQS would otherwise hide for a lease.
func (q *Queue) Receive(ctx context.Context, request queue.Request) ([]*queue.Delivery, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !q.enter() {
		return nil, queue.ErrClosed
	}
	defer q.work.Done()
	q.rereadSettings(ctx)

	request.Max = max(request.Max, 1)
	began := time.Now()
	for wait := min(request.Wait, q.poll); ; wait = emptyWait {
		deliveries, err := q.await(ctx, request, wait)
		if len(deliveries) > 0 || err != nil || wait < emptyWait {
			q.counts.resume(context.WithoutCancel(ctx), deliveries)
			return deliveries, err
		}
		if empty, err := q.confirmEmpty(ctx, time.Since(began)); empty || err != nil {
			if err != nil {
				q.endSilence() // failed tries must not add up to a long silence
			}
			return nil, err
		}
	}
}

// confirmEmpty checks a Receive that found nothing against the service's counts, as a short poll can
// be falsely empty. The counts lag, so after a long silence they are not asked.
func (q *Queue) confirmEmpty(ctx context.Context, waited time.Duration) (bool, error) {
	q.mu.Lock()
	silence, due := q.polls.silence(), q.anyDueLocked()
	q.mu.Unlock()
	switch {
	case due:
		return false, nil
	case max(waited, silence) >= longSilence:
		return true, nil
	}
	counts, err := q.live.settings(ctx)
	switch {
	case err != nil && !denied(err):
		return false, err
	case !counts.known:
		return waited >= unprovenWait, nil
	case counts.ready == 0:
		return true, nil
	case counts.running >= nearlyAllHidden:
		return false, fmt.Errorf("SQS queue %s: %d jobs must wait, as SQS delivers no more while %d are in flight", q.live.name, counts.ready, counts.running)
	}
	// The ready jobs that a FIFO queue counts may all be behind the hidden jobs of their groups.
	return q.fifo && counts.running > 0 && waited >= unprovenWait, nil
}

// await returns the first messages that are due, held or polled, or none once the wait is over.
func (q *Queue) await(ctx context.Context, request queue.Request, wait time.Duration) ([]*queue.Delivery, error) {
	end := time.Now().Add(wait)
	var p *poll
	var over <-chan time.Time
	defer func() {
		if p != nil {
			q.leave(p)
		}
	}()
	for {
		changed := q.changed.Next()
		if deliveries := q.handOut(nil, request.Max); len(deliveries) > 0 {
			q.pollForNewJobs(ctx, request, deliveries)
			return deliveries, nil
		}
		if p == nil {
			left, spare := max(time.Until(end), time.Second), false
			over = nil
			if p, spare = q.pollFor(ctx, request, left); spare {
				over = time.After(left) // it may be a longer poll than this wait
			}
		}
		var done <-chan struct{}
		if p != nil {
			done = p.done
		}
		select {
		case <-changed:
			continue
		case <-done:
		case <-over:
			return nil, nil
		case <-q.alive.Done():
			return nil, queue.ErrClosed
		case <-ctx.Done():
			if p == nil || !p.awaitShort() {
				return nil, ctx.Err()
			}
		}

		deliveries, err := q.handOut(p.deliveries, request.Max), p.err
		p = nil
		switch {
		case len(deliveries) > 0:
			return deliveries, nil
		case q.closed():
			return nil, queue.ErrClosed
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil || time.Until(end) <= pollPause:
			return nil, err
		case !retry.Sleep(ctx, pollPause): // a long poll may come back empty before its time
			return nil, ctx.Err()
		}
	}
}

// awaitShort waits for the end of a short poll, and reports false for a long one or one that hangs.
func (p *poll) awaitShort() bool {
	if p.idle {
		return false
	}
	select {
	case <-p.done:
		return true
	case <-time.After(shortPoll + time.Second):
		return false
	}
}
