package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/stats"
)

// leased notes that t's lease runs from the given time. Renewal starts after a third of it and may
// take a third, which leaves time to try again after a call that hangs.
func (s *session) leased(t *task, from time.Time) {
	t.leaseEnd = from.Add(t.Lease)
	s.renewFrom(t, from.Add(t.Lease/3))
}

func (s *session) renewFrom(t *task, at time.Time) {
	t.renewAt = at
	s.watchLease(at)
}

func (s *session) watchLease(at time.Time) {
	if !s.renewals.isSet() || at.Before(s.renewals.at) {
		s.renewals.set(s, at, s.renew)
	}
}

// renew extends the leases that are due, with those nearly due to fill the batches, and gives up
// those that have run out.
func (s *session) renew() {
	now := time.Now()
	due := map[*feed][]*task{}
	for t := range s.held {
		switch {
		case t.lost:
		case !now.Before(t.leaseEnd):
			s.lose(t)
		case t.inCall:
			s.watchLease(t.leaseEnd)
		case t.renewAt.Sub(now) > t.Lease/12:
			s.watchLease(earlier(t.renewAt, t.leaseEnd))
		default:
			t.inCall = true
			due[t.source] = append(due[t.source], t)
			s.watchLease(t.leaseEnd)
		}
	}
	for f, tasks := range due {
		for batch := range slices.Chunk(tasks, f.limits.SettleBatch) {
			s.calls.Go(func() { s.extend(f, batch) })
		}
	}
}

func (s *session) extend(f *feed, tasks []*task) {
	deliveries := make([]*queue.Delivery, len(tasks))
	for i, t := range tasks {
		deliveries[i] = t.Delivery
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(s.callCtx, min(tasks[0].Lease/3, retry.CallTimeout))
	defer cancel()
	errs := f.Queue.Extend(ctx, deliveries)
	s.locked(func() {
		var fault error
		for i, t := range tasks {
			t.inCall = false
			switch err := errs[i]; {
			case err == nil:
				s.leased(t, began)
			case errors.Is(err, queue.ErrLeaseLost):
				s.lose(t)
			default:
				fault = err
				s.renewFrom(t, earlier(time.Now().Add(t.Lease/10), t.leaseEnd))
			}
			if t.skipped {
				t.skipped = false
				f.decided = append(f.decided, t)
			}
		}
		s.report(f, renewCall, fault)
	})
}

// lose cancels a job whose message another worker may now have.
func (s *session) lose(t *task) {
	if t.lost {
		return
	}
	t.lost = true
	if t.verdict.Action != 0 {
		return // its settlement will tell whether the lease is really gone
	}
	s.countLoss(t)
	if t.cancel != nil {
		t.cancel(queue.ErrLeaseLost)
	}
}

func (s *session) countLoss(t *task) {
	t.lossCounted = true
	s.options.Stats.Count(stats.LeaseLost)
	s.log(t).Warn("lost a job's lease; the job may run again")
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
