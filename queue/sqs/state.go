package sqs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/core/claim"
	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/state"
)

const (
	// countsPrefix starts the keys in the state. It is stored data.
	countsPrefix = "sqs-counts-"
	// stateTimeout bounds each use of the state, and statePause is how long the state is left alone
	// after a use that timed out.
	stateTimeout, statePause = 2 * time.Second, 10 * time.Second
)

// storedCounts is what a receipt knows of its entry in the state.
type storedCounts struct {
	jobCounts
	version string
	// unread reports that there may be an entry, which could not be read.
	unread bool
}

// UseState implements [state.User]. The store keeps the counts of jobs that cannot be rewritten,
// such as those in an ordered group, so that they outlive a worker. A consumer and millrace.With
// call it with their State.
func (q *Queue) UseState(store state.Store) {
	q.counts.mu.Lock()
	defer q.counts.mu.Unlock()
	q.counts.store = store
}

// state returns nil until the queue has been given one.
func (c *counts) state() state.Store {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.store
}

func countsKey(r *receipt) string { return countsPrefix + claim.Digest(*r.message.MessageId) }

// forgetAll deletes the counts of every job from the state.
func (c *counts) forgetAll(ctx context.Context) {
	if c.state() == nil {
		return
	}
	for key, err := range c.state().Keys(ctx, countsPrefix) {
		if !c.use(ctx, func(ctx context.Context, store state.Store) error {
			var entry state.Entry
			if err == nil {
				entry, err = store.Get(ctx, key)
			}
			if err == nil {
				_, err = store.Swap(ctx, key, entry.Version, nil)
			}
			return err
		}) {
			return
		}
	}
}

// readCounts fails on an entry that it cannot parse, which is then never overwritten or deleted.
func (r *receipt) readCounts(ctx context.Context, store state.Store) error {
	entry, err := store.Get(ctx, countsKey(r))
	if err != nil {
		return err
	}
	stored := storedCounts{version: entry.Version}
	if len(entry.Value) > 0 && json.Unmarshal(entry.Value, &stored.jobCounts) != nil {
		return fmt.Errorf("%w: delete the key %s, unless a later release wrote it", claim.ErrUnreadable, countsKey(r))
	}
	r.stored = stored
	return nil
}

// write replaces r's entry, or deletes it if n is nil, and reports whether the state worked. An entry
// of a later delivery than r stays. Unlike a [claim.Record], it reads only if it has no version to try.
func (c *counts) write(ctx context.Context, r *receipt, n *jobCounts) bool {
	var value []byte
	if n != nil {
		value, _ = json.Marshal(n) // it holds only numbers
	}
	return c.use(ctx, func(ctx context.Context, store state.Store) error {
		for pauses := retry.Backoff(); ; {
			if r.stored.unread {
				if err := r.readCounts(ctx, store); err != nil {
					return err
				}
			}
			if r.stored.Receives > r.earlierReceives()+1 || n == nil && r.stored.version == "" {
				return nil
			}
			version, err := store.Swap(ctx, countsKey(r), r.stored.version, value)
			if r.stored.version, r.stored.unread = version, err != nil; err == nil && n != nil {
				r.stored.jobCounts = *n
			}
			if !errors.Is(err, state.ErrConflict) || !retry.Sleep(ctx, pauses.NextBackOff()) {
				return err
			}
		}
	})
}

// use calls the state, if there is one, and reports whether that worked.
func (c *counts) use(ctx context.Context, call func(context.Context, state.Store) error) bool {
	store := c.state()
	if until := c.pausedUntil.Load(); store == nil || until != nil && time.Now().Before(*until) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	err := call(ctx, store)
	if err != nil && ctx.Err() != nil {
		c.pausedUntil.Store(new(time.Now().Add(statePause)))
	}
	c.outages.Report("the state", "counting the tries of jobs that wait in place", err)
	return err == nil
}
