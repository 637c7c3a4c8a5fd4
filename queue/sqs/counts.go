package sqs

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/state"
)

const (
	// countsPrefix starts the keys in the state. It is stored data.
	countsPrefix = "sqs-counts-"
	// stateTimeout bounds each use of the state, and stateRest is how long it is left alone after
	// one that took so long.
	stateTimeout, stateRest = 2 * time.Second, 10 * time.Second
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

// storedCounts is what a receipt knows of its entry in the state.
type storedCounts struct {
	tally
	version string
	// unread reports that there may be an entry, which could not be read.
	unread bool
}

// counts keeps the tallies of the messages that wait in place: in memory, and in the state if
// there is one. A fault of the state costs only the exactness of a count.
type counts struct {
	state     state.Store
	log       *slog.Logger
	restUntil atomic.Pointer[time.Time]
	failing   atomic.Bool

	mu         sync.Mutex
	remembered map[string]tally
}

func countsKey(r *receipt) string { return countsPrefix + digest(*r.message.MessageId)[:32] }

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
	if r.stored.Receives > t.Receives {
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

// save records a release. One that changes only the time is stored only if the job is handed back.
func (c *counts) save(ctx context.Context, s *queue.Settlement, held bool) {
	r := receiptOf(s.Delivery)
	t := tally{History: s.History, Receives: r.earlierReceives() + 1}
	if !held && s.Delay > r.hideable() {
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

// forget deletes the tally of a message that is gone.
func (c *counts) forget(ctx context.Context, r *receipt) {
	c.mu.Lock()
	delete(c.remembered, countsKey(r))
	c.mu.Unlock()
	if r.stored.version != "" || r.stored.unread {
		c.use(ctx, func(ctx context.Context) error { return c.swap(ctx, r, nil) })
	}
}

// forgetAll deletes every tally in the state.
func (c *counts) forgetAll(ctx context.Context) {
	if c.state == nil {
		return
	}
	for key, err := range c.state.Keys(ctx, countsPrefix) {
		if !c.use(ctx, func(ctx context.Context) error {
			var entry state.Entry
			if err == nil {
				entry, err = c.state.Get(ctx, key)
			}
			if err == nil {
				_, err = c.state.Swap(ctx, key, entry.Version, nil)
			}
			return err
		}) {
			return
		}
	}
}

func (c *counts) read(ctx context.Context, r *receipt) error {
	entry, err := c.state.Get(ctx, countsKey(r))
	if err != nil {
		return err
	}
	r.stored = storedCounts{version: entry.Version}
	_ = json.Unmarshal(entry.Value, &r.stored.tally) // a value that is not a tally counts as none
	return nil
}

func (c *counts) write(ctx context.Context, r *receipt, t tally) error {
	value, err := json.Marshal(t)
	if err == nil {
		err = c.swap(ctx, r, value)
	}
	if err == nil {
		r.stored.tally = t
	}
	return err
}

// swap replaces the entry, unless it is of a later delivery than r.
func (c *counts) swap(ctx context.Context, r *receipt, value []byte) error {
	for {
		if r.stored.unread {
			if err := c.read(ctx, r); err != nil {
				return err
			}
		}
		if r.stored.Receives > r.earlierReceives()+1 || value == nil && r.stored.version == "" {
			return nil
		}
		version, err := c.state.Swap(ctx, countsKey(r), r.stored.version, value)
		r.stored.version, r.stored.unread = version, err != nil
		if !errors.Is(err, state.ErrConflict) || ctx.Err() != nil {
			return err
		}
	}
}

// use calls the state, if there is one, and reports whether that worked.
func (c *counts) use(ctx context.Context, call func(context.Context) error) bool {
	if until := c.restUntil.Load(); c.state == nil || until != nil && time.Now().Before(*until) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	err := call(ctx)
	if err != nil && ctx.Err() != nil {
		c.restUntil.Store(new(time.Now().Add(stateRest)))
	}
	if wasFailing := c.failing.Swap(err != nil); err != nil && !wasFailing {
		c.log.Warn("the state is failing, so a job that waits in place may get more tries than its budget", "error", err)
	}
	return err == nil
}
