package schedule

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/core/claim"
	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/internal/core/send"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
)

const (
	// missedAfter is how late a tick may be, with a replica running, before it counts as missed.
	missedAfter = time.Minute
	// maxSleep bounds the error when the clock is set or the machine sleeps, which timers ignore.
	maxSleep = 30 * time.Second
)

// record is a schedule's shared state. It is stored data: every later release must read it.
type record struct {
	Name string `json:"name"` // for people, as the key is a digest
	Spec string `json:"spec"`
	// Mark is the time up to which every tick is claimed, enqueued or passed over. Each replica
	// counts on from it by its own spec, so two specs can share a record during a rollout.
	Mark time.Time `json:"mark"`
	Last time.Time `json:"last,omitzero"`
	// Claims are the ticks not known to be enqueued. A dead replica's holds up no later tick.
	Claims []tickClaim `json:"claims,omitempty"`
}

type tickClaim struct {
	Tick  time.Time `json:"tick"`
	Owner string    `json:"owner"`
	Until time.Time `json:"until"`
}

func (s *Scheduler) record(p *plan) *claim.Record[record] {
	return claim.Open[record](s.store, "schedule-"+claim.Digest(p.Name))
}

// adopt starts a new or changed schedule from now, and reports whether it did.
func (p *plan) adopt(r *record, now time.Time) bool {
	if r.Spec == p.spec {
		return false
	}
	r.Name, r.Spec, r.Mark = p.Name, p.spec, later(r.Mark, now.Truncate(time.Millisecond))
	return true
}

// ticker is one replica's work on one schedule.
type ticker struct {
	*Scheduler
	*plan
	shared  *claim.Record[record]
	owner   string
	since   time.Time // ticks before this were missed: the replica was down or failing
	sent    time.Time // the latest tick that this replica enqueued
	adopted bool
}

func (s *Scheduler) newTicker(p *plan, started time.Time) *ticker {
	return &ticker{Scheduler: s, plan: p, shared: s.record(p), owner: rand.Text(), since: started}
}

func (t *ticker) run(ctx context.Context) error {
	waits := retry.Backoff()
	for t.calls.Acquire(ctx, 1) == nil {
		wake, err := t.turn(ctx)
		t.calls.Release(1)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the end of ctx is how Run is meant to stop
		}
		if errors.Is(err, queue.ErrClosed) || !t.adopted && queue.IsPermanent(err) && !errors.Is(err, claim.ErrUnreadable) {
			return t.blame(err)
		}
		if t.outages.Report("a schedule", "enqueuing", err); err != nil {
			wake = time.Now().Add(waits.NextBackOff())
			t.since = wake
		} else {
			waits.Reset()
		}
		sleepUntil(ctx, wake)
	}
	return nil
}

func sleepUntil(ctx context.Context, wake time.Time) {
	for wake = wake.Round(0); time.Now().Before(wake); {
		if !retry.Sleep(ctx, min(time.Until(wake), maxSleep)) {
			return
		}
	}
}

// turn enqueues one tick, if one is due and nobody has it, and returns when to look again.
func (t *ticker) turn(ctx context.Context) (wake time.Time, err error) {
	var tick time.Time
	err = t.shared.Update(ctx, func(r *record) claim.Step {
		now := time.Now()
		changed := (!t.adopted || r.Spec == "") && t.adopt(r, t.since)
		changed = t.passOver(r, now) || changed
		changed = t.dropLate(r, now) || changed
		tick = t.take(r, now)
		if wake = t.wake(r); changed || !tick.IsZero() {
			return claim.Write
		}
		return claim.Keep
	})
	if err != nil {
		return wake, err
	}
	if t.adopted = true; tick.IsZero() {
		return wake, nil
	}

	// After a confirmation that failed, only the confirmation is left to do.
	if tick.Equal(t.sent) {
		return t.confirm(tick)
	}
	stop := t.shared.Renew(t.setClaim(claim.Until))
	id, err := t.enqueue(ctx, tick)
	if err == nil {
		stop()
		t.sent = tick
		t.logger.Debug("enqueued a scheduled job", "schedule", t.Name, "id", id)
		return t.confirm(tick)
	}
	// A send that is still under way keeps its claim, or another replica would repeat the tick.
	ended := make(chan struct{})
	send.Follow(queue.Sent{Err: err}, func(outcome queue.Sent) {
		defer close(ended)
		// If either write fails, the claim lapses by itself.
		if stop(); outcome.Err == nil {
			t.sent = tick
			_, _ = t.confirm(tick)
		} else {
			_ = t.shared.Finish(t.setClaim(time.Now))
		}
	})
	select {
	case <-ended:
	case <-ctx.Done(): // this was the ticker's last turn
	}
	return wake, err
}

// confirm records that a tick is enqueued, and returns when to look again.
func (t *ticker) confirm(tick time.Time) (wake time.Time, err error) {
	err = t.shared.Finish(func(r *record) claim.Step {
		r.Claims = slices.DeleteFunc(r.Claims, func(c tickClaim) bool { return c.Tick.Equal(tick) })
		r.Last, wake = later(r.Last, tick), t.wake(r)
		return claim.Write
	})
	return wake, err
}

// enqueue outlasts ctx a little: a program that exits during a send leaves the tick to be repeated.
func (t *ticker) enqueue(ctx context.Context, tick time.Time) (string, error) {
	ctx, cancel := retry.Linger(ctx, claim.Length/2)
	defer cancel()
	id := producer.ID(t.Name + "@" + tick.UTC().Format(time.RFC3339Nano))
	return t.producer.Enqueue(ctx, t.Job, append(slices.Clip(t.Options), id)...)
}

// passOver collapses the missed ticks, and reports whether it changed r. What is left of
// them is one claim that anyone may take, on the last.
func (t *ticker) passOver(r *record, now time.Time) bool {
	first, cutoff := t.next(r.Mark), t.since
	overdue := now.Sub(first) > missedAfter
	if overdue || cutoff.After(now) {
		cutoff = now
	}
	if t.Missed == RunAll || !overdue && t.next(first).After(cutoff) {
		return false
	}
	r.Mark = t.latest(r.Mark, cutoff).UTC()
	r.Claims = slices.DeleteFunc(r.Claims, func(c tickClaim) bool { return t.mayTake(c, now) })
	r.Claims = append(r.Claims, tickClaim{Tick: r.Mark})
	return true
}

// dropLate applies [Skip], also to ticks that were claimed in time and then held up by an outage
// or a crash. It reports whether it changed r.
func (t *ticker) dropLate(r *record, now time.Time) bool {
	before := len(r.Claims)
	r.Claims = slices.DeleteFunc(r.Claims, func(c tickClaim) bool {
		return t.Missed == Skip && t.mayTake(c, now) && now.Sub(c.Tick) > missedAfter
	})
	return len(r.Claims) < before
}

func (t *ticker) mayTake(c tickClaim, now time.Time) bool {
	return c.Owner == t.owner || !c.Until.After(now)
}

// take claims a tick that was left unfinished, or else the next if it is due. It returns zero for none.
func (t *ticker) take(r *record, now time.Time) time.Time {
	// Our own comes first, so that we never hold two.
	i := slices.IndexFunc(r.Claims, t.owns)
	if i < 0 {
		i = slices.IndexFunc(r.Claims, func(c tickClaim) bool { return t.mayTake(c, now) })
	}
	if i < 0 {
		tick := t.next(r.Mark).UTC()
		if tick.After(now) {
			return time.Time{}
		}
		i, r.Mark, r.Claims = len(r.Claims), tick, append(r.Claims, tickClaim{Tick: tick})
	}
	r.Claims[i].Owner, r.Claims[i].Until = t.owner, claim.Until()
	return r.Claims[i].Tick
}

func (t *ticker) owns(c tickClaim) bool { return c.Owner == t.owner }

// setClaim returns a change that moves the end of our claim, if it is still ours.
func (t *ticker) setClaim(until func() time.Time) func(*record) claim.Step {
	return func(r *record) claim.Step {
		i := slices.IndexFunc(r.Claims, t.owns)
		if i < 0 {
			return claim.Keep
		}
		r.Claims[i].Until = until().UTC()
		return claim.Write
	}
}

// wake is the next tick, or the end of a claim if that comes first.
func (t *ticker) wake(r *record) time.Time {
	wake := t.next(r.Mark)
	for _, c := range r.Claims {
		if c.Until.Before(wake) {
			wake = c.Until
		}
	}
	return wake
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b.UTC()
	}
	return a
}
