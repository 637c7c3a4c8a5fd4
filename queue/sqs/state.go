package sqs

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/millrace/millrace/state"
)

const (
	// countsPrefix starts the keys in the state. It is stored data.
	countsPrefix = "sqs-counts-"
	// stateTimeout bounds each use of the state, and stateRest is how long it is left alone after
	// one that took so long.
	stateTimeout, stateRest = 2 * time.Second, 10 * time.Second
)

// storedCounts is what a receipt knows of its entry in the state.
type storedCounts struct {
	tally
	version string
	// unread reports that there may be an entry, which could not be read.
	unread bool
}

// UseState implements [state.User]. The store keeps the counts of jobs that cannot be rewritten,
// such as those in an ordered group, so that they outlive a worker. A consumer and millrace.With
// call it with their State.
func (q *Queue) UseState(store state.Store) {
	if store != nil {
		q.counts.lent.Store(&store)
	}
}

// state returns nil until the queue has been given one.
func (c *counts) state() state.Store {
	if store := c.lent.Load(); store != nil {
		return *store
	}
	return nil
}

func countsKey(r *receipt) string { return countsPrefix + digest(*r.message.MessageId)[:32] }

// forgetAll deletes every tally in the state.
func (c *counts) forgetAll(ctx context.Context) {
	if c.state() == nil {
		return
	}
	for key, err := range c.state().Keys(ctx, countsPrefix) {
		if !c.use(ctx, func(ctx context.Context) error {
			var entry state.Entry
			if err == nil {
				entry, err = c.state().Get(ctx, key)
			}
			if err == nil {
				_, err = c.state().Swap(ctx, key, entry.Version, nil)
			}
			return err
		}) {
			return
		}
	}
}

func (c *counts) read(ctx context.Context, r *receipt) error {
	entry, err := c.state().Get(ctx, countsKey(r))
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
		version, err := c.state().Swap(ctx, countsKey(r), r.stored.version, value)
		r.stored.version, r.stored.unread = version, err != nil
		if !errors.Is(err, state.ErrConflict) || ctx.Err() != nil {
			return err
		}
	}
}

// use calls the state, if there is one, and reports whether that worked.
func (c *counts) use(ctx context.Context, call func(context.Context) error) bool {
	if until := c.restUntil.Load(); c.state() == nil || until != nil && time.Now().Before(*until) {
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
