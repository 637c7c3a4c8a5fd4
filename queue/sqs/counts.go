package sqs

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/state"
)

const (
	// maxRemembered bounds the counts in memory.
	maxRemembered = 10_000
	// fatalLosses is the number of lost leases at which a consumer buries a job.
	fatalLosses = 10
)

// tally is what a copy's envelope would say of a message that waits in place. It is stored data.
type tally struct {
	queue.History
	// Due is in Unix milliseconds, or zero.
	Due int64 `json:",omitempty"`
	// Receives is how many of the message's deliveries the History accounts for.
	Receives int
}

// counts keeps the tallies of the messages that wait in place: in memory, and in the state if
// there is one. A fault of the state costs only the exactness of a count.
type counts struct {
	lent      atomic.Pointer[state.Store]
	log       *slog.Logger
	restUntil atomic.Pointer[time.Time]
	failing   atomic.Bool

	mu         sync.Mutex
	remembered map[string]tally
}

// restore gives each message that has been delivered before its History. Where nothing can be
// stored, a job is taken to kill its worker once limit deliveries are unaccounted for.
func (c *counts) restore(ctx context.Context, batch []*queue.Delivery, limit int) {
	var calls sync.WaitGroup
	for _, d := range batch {
		if r := receiptOf(d); r.inPlace && !r.follower && r.earlierReceives() > 0 {
			calls.Go(func() { c.restoreOne(ctx, d, limit) })
		}
	}
	calls.Wait()
}

func (c *counts) restoreOne(ctx context.Context, d *queue.Delivery, limit int) {
	r := receiptOf(d)
	c.mu.Lock()
	t, ok := c.remembered[countsKey(r)]
	c.mu.Unlock()
	if !ok {
		t.History = d.History
	}
	r.stored.unread = true
	read := c.use(ctx, func(ctx context.Context) error { return c.read(ctx, r) })
	if r.stored.version != "" && r.stored.Receives >= t.Receives {
		t = r.stored.tally
	}
	if t.Due != 0 {
		d.NotBefore = time.UnixMilli(t.Due)
	}
	d.History = t.History

	unaccounted := r.earlierReceives() - t.Receives
	if unaccounted <= 0 {
		return
	}
	// Every run after a loss begins with this write, so only one of them can be a new loss. In the
	// others the job was behind another, or with a worker that has no state.
	t.LostLeases, t.Receives = t.LostLeases+1, r.earlierReceives()
	if read && c.use(ctx, func(ctx context.Context) error { return c.write(ctx, r, t) }) {
		d.History = t.History
		return
	}
	// The estimate starts again after the limit. The jobs that were behind a buried one have been
	// delivered as often as it was, and have yet to run.
	unaccounted %= limit + 1
	lost := unaccounted * fatalLosses / limit
	d.LostLeases, d.Bounces = d.LostLeases+lost, d.Bounces+unaccounted-lost
}

// save records a release.
func (c *counts) save(ctx context.Context, s *queue.Settlement, held bool) {
	r := receiptOf(s.Delivery)
	t := tally{History: s.History, Receives: r.earlierReceives() + 1}
	switch {
	case held && r.earlierReceives() == 0:
		t.Receives = 0 // so that a wait needs no write; a death during it counts as one lost lease
	case !held && s.Delay > r.hideable():
		t.Due = dueAfter(s.Delay).UnixMilli() // SQS will bring it back early
	}
	c.mu.Lock()
	for key := range c.remembered {
		if len(c.remembered) < maxRemembered {
			break
		}
		delete(c.remembered, key)
	}
	c.remembered[countsKey(r)] = t
	c.mu.Unlock()
	if !r.follower && t != r.stored.tally {
		c.use(ctx, func(ctx context.Context) error { return c.write(ctx, r, t) })
	}
}

// resume stores that the deliveries of held jobs can be lost again, as they are about to run.
func (c *counts) resume(ctx context.Context, batch []*queue.Delivery) {
	var calls sync.WaitGroup
	for _, d := range batch {
		if r := receiptOf(d); r.stored.Receives > r.earlierReceives() {
			t := tally{History: d.History, Receives: r.earlierReceives()}
			calls.Go(func() { c.use(ctx, func(ctx context.Context) error { return c.write(ctx, r, t) }) })
		}
	}
	calls.Wait()
}

// forget deletes the tally of a message that is gone.
func (c *counts) forget(ctx context.Context, r *receipt) {
	c.mu.Lock()
	delete(c.remembered, countsKey(r))
	c.mu.Unlock()
	if r.stored.version != "" || r.stored.unread {
		c.use(ctx, func(ctx context.Context) error { return c.swap(ctx, r, nil) })
	}
}
