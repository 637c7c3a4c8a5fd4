package sqs

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/core/relay"
	"github.com/millrace/millrace/queue"
)

// SQS gives the next message to a long poll even after its caller has gone, and hides it. So a
// poll is short, and the driver waits for its end. Only on an idle queue is it long, to save requests.
// Close cuts a long poll off, so that kind asks for a short lease.
const (
	shortPoll = 4 * time.Second
	idleLease = 5 * time.Second
	// longSilence is how long polls must find nothing before the queue is idle, and surely empty.
	longSilence = 15 * time.Second
	// pollSlack is how long past its wait a poll may take before it is given up as hung.
	pollSlack = 10 * time.Second
	// pollGap is the longest pause between polls that does not end a silence.
	pollGap = time.Second
)

// poll is one request for messages. It may outlive the Receive that started it.
type poll struct {
	idle bool
	// done is closed, under the queue's lock, once the result is set.
	done       chan struct{}
	deliveries []*queue.Delivery
	err        error
}

// polls is a queue's polls. The queue's lock guards it.
type polls struct {
	open int
	// spare are those that no Receive is waiting for.
	spare                  []*poll
	lastEnded, silentSince time.Time
}

// silence is how long the queue has been polled without a sign of a message.
func (p *polls) silence() time.Duration {
	if p.open == 0 && time.Since(p.lastEnded) > pollGap {
		p.silentSince = time.Now()
	}
	return time.Since(p.silentSince)
}

// endSilence notes that the queue may have new messages.
func (q *Queue) endSilence() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.polls.silentSince = time.Now()
}

// pollFor takes over a spare poll, or else starts one. It returns nil while no job may go out, as
// what a poll took would only pile up.
func (q *Queue) pollFor(ctx context.Context, request queue.Request, wait time.Duration) (p *poll, spare bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.copying:
		return nil, false
	case len(q.polls.spare) > 0:
		p, q.polls.spare = q.polls.spare[0], q.polls.spare[1:]
		return p, true
	}
	return q.startPollLocked(ctx, request, wait), false
}

// pollForNewJobs starts a spare poll if the worker has only held retries to run. Retries that are due
// at once would otherwise keep it from the rest of the queue.
func (q *Queue) pollForNewJobs(ctx context.Context, request queue.Request, handedOut []*queue.Delivery) {
	q.mu.Lock()
	defer q.mu.Unlock()
	isNew := func(g *heldGroup) bool { return g.isDue() && !g.retried }
	// A job that has lost a lease may kill the worker, which should then hold no others.
	isNewOrSuspect := func(d *queue.Delivery) bool { return !receiptOf(d).heldGroup.retried || d.LostLeases > 0 }
	if q.polls.open == 0 && !slices.ContainsFunc(q.held, isNew) && !slices.ContainsFunc(handedOut, isNewOrSuspect) {
		q.polls.spare = append(q.polls.spare, q.startPollLocked(ctx, request, time.Second))
	}
}

func (q *Queue) startPollLocked(ctx context.Context, request queue.Request, wait time.Duration) *poll {
	if _, bytes := q.heldSizeLocked(); q.fifo && bytes >= maxHeldBytes {
		request.Max = 1 // so that no job comes behind another
	}
	// Under a maxReceiveCount of 1, a message that a cut-off poll took would never run.
	if s := q.settings(); q.polls.silence() < longSilence || !s.known || s.maxReceives == 1 {
		wait = min(wait, shortPoll)
	}
	p := &poll{idle: wait > shortPoll, done: make(chan struct{})}
	q.polls.open++
	q.work.Go(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), wait+pollSlack)
		defer cancel()
		p.deliveries, p.err = q.fetch(ctx, request, wait, p.idle)
		q.finish(p)
	})
	return p
}

// fetch makes a poll's request, and readies what it brings to be handed out.
func (q *Queue) fetch(ctx context.Context, request queue.Request, wait time.Duration, idle bool) ([]*queue.Delivery, error) {
	lease := time.Duration(max(relay.Seconds(request.Lease, maxHidden), 1)) * time.Second
	asking, asked := ctx, lease
	if idle {
		var cut context.CancelFunc
		asking, cut = context.WithCancel(ctx)
		defer cut()
		defer context.AfterFunc(q.alive, cut)()
		asked = min(lease, idleLease)
	}
	deliveries, err := q.take(asking, q.live, min(request.Max, q.receiveBatch()), asked, wait)
	if asked < lease {
		for _, d := range deliveries {
			d.Lease, receiptOf(d).lease = lease, lease
		}
		relay.Extend(ctx, steps{q}, deliveries) // if this fails, each goes out with the lease that it has
	}
	markBehind(deliveries)
	q.counts.restore(ctx, deliveries, q.settings().deliveryLimit())
	return deliveries, err
}

// finish publishes a poll's result, and holds its messages if no Receive is waiting for them.
func (q *Queue) finish(p *poll) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.polls.open, q.polls.lastEnded = q.polls.open-1, time.Now()
	if len(p.deliveries) > 0 || p.err != nil {
		q.polls.silentSince = time.Now()
	}
	close(p.done)
	if i := slices.Index(q.polls.spare, p); i >= 0 {
		q.polls.spare = slices.Delete(q.polls.spare, i, i+1)
		q.handOutLocked(p.deliveries, 0)
	}
}

// leave makes a poll spare, for the next Receive to take over. If it has ended, its messages are held.
func (q *Queue) leave(p *poll) {
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case <-p.done:
		q.handOutLocked(p.deliveries, 0)
	default:
		q.polls.spare = append(q.polls.spare, p)
	}
}
