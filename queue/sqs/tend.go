package sqs

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

const (
	// tendEvery is short beside the shortest lease, of a second.
	tendEvery = 100 * time.Millisecond
	// tendTimeout bounds a round of renewals or hand-backs, and so the end of Close.
	tendTimeout = 5 * time.Second
	// unwantedAfter is how long a due job is held for a Receive before other workers may have it.
	unwantedAfter = 5 * time.Second
)

// linesChangedLocked wakes the receives if a job is due, and sees that the lines are tended.
func (q *Queue) linesChangedLocked() {
	if q.anyDueLocked() {
		q.changed.Fire()
	}
	if !q.tending && !q.closed() {
		q.tending = true
		q.work.Go(q.tend)
	}
}

// tend keeps the held messages hidden, and gives back those that should not be held, until there
// are none.
func (q *Queue) tend() {
	for more := true; more && retry.Sleep(q.alive, tendEvery); {
		var renewals, returns []queue.Settlement
		q.mu.Lock()
		q.lines = slices.DeleteFunc(q.lines, func(l *line) bool {
			if l.mustGoBack(q.settings()) {
				returns = append(returns, l.empty()...)
				return true
			}
			if l.renewing = l.needsRenewal(); l.renewing {
				for _, d := range l.waiting() {
					renewals = append(renewals, queue.Settlement{Delivery: d, Delay: max(time.Until(l.due), 0) + receiptOf(d).lease})
				}
			}
			return false
		})
		// No job goes out while one is being copied. A copy that killed this process before its
		// original was deleted would leave two.
		q.copying = slices.ContainsFunc(returns, func(s queue.Settlement) bool { return !receiptOf(s.Delivery).inPlace })
		q.mu.Unlock()

		var calls sync.WaitGroup
		calls.Go(func() { q.giveBack(returns) })
		inBatches(renewals, steps{q}.Hide)
		calls.Wait()

		q.mu.Lock()
		for _, l := range q.lines {
			l.renewing = false
		}
		more = len(q.lines) > 0
		if q.copying || q.anyDueLocked() {
			q.changed.Fire()
		}
		q.copying, q.tending = false, more
		q.mu.Unlock()
	}
}

func (l *line) mustGoBack(s *settings) bool {
	// After its last receive, a job that waits in place can reach no other worker.
	first := receiptOf(l.jobs[0])
	unwanted := !l.out && time.Since(l.due) > unwantedAfter && (!first.inPlace || !s.isLastReceive(first))
	return l.broken || unwanted ||
		slices.ContainsFunc(l.jobs, func(d *queue.Delivery) bool { return receiptOf(d).lapsed() || receiptOf(d).holdable() < 0 })
}

// needsRenewal lets a line rest until it is due, once all its jobs are hidden for that long.
func (l *line) needsRenewal() bool {
	return slices.ContainsFunc(l.waiting(), func(d *queue.Delivery) bool {
		hidden, half := receiptOf(d).hidden.Load(), receiptOf(d).lease/2
		return time.Since(hidden.since) > half && (!time.Now().Before(l.due) || hidden.until.Before(l.due.Add(half)))
	})
}

// empty takes the waiting jobs out of the line, and returns their releases.
func (l *line) empty() (releases []queue.Settlement) {
	waiting := l.waiting()
	for _, d := range waiting {
		s := queue.Settlement{Delivery: d, Action: queue.Release, History: d.History}
		if s.Delay = max(time.Until(l.due), time.Until(d.NotBefore), 0); !receiptOf(d).follower {
			s.Cause = l.cause
		}
		releases = append(releases, s)
	}
	l.jobs = l.jobs[:len(l.jobs)-len(waiting)]
	return releases
}

// giveBack puts held messages back on the queue. If it fails, their leases run out.
func (q *Queue) giveBack(releases []queue.Settlement) {
	inBatches(releases, func(ctx context.Context, batch []queue.Settlement) []error { return q.settle(ctx, batch, false) })
}

// letGo empties every line, and returns the releases.
func (q *Queue) letGo() (releases []queue.Settlement) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lines {
		releases = append(releases, l.empty()...)
	}
	q.lines = nil
	return releases
}

// inBatches makes the calls side by side, and repeats the entries that failed in passing.
func inBatches(settlements []queue.Settlement, call func(context.Context, []queue.Settlement) []error) {
	ctx, cancel := context.WithTimeout(context.Background(), tendTimeout)
	defer cancel()
	var calls errgroup.Group
	calls.SetLimit(maxCalls)
	for batch := range slices.Chunk(settlements, maxBatch) {
		calls.Go(func() error {
			return retry.Do(ctx, func(ctx context.Context) (last error) {
				var again []queue.Settlement
				for i, err := range call(ctx, batch) {
					if queue.IsPermanent(err) {
						receiptOf(batch[i].Delivery).hiddenFor(0) // it cannot be kept, so it is let go
					} else if err != nil {
						again, last = append(again, batch[i]), err
					}
				}
				batch = again
				return last
			})
		})
	}
	_ = calls.Wait() // a message that could not be reached comes back when its lease ends
}
