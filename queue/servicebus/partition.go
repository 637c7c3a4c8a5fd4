package servicebus

import (
	"context"
	"iter"
	"time"
)

// partitionedDead counts the dead letters of an entity that is known to be partitioned, and is
// otherwise zero.
func (e *entity) partitionedDead(ctx context.Context) int {
	owner := e
	if e.kind == KindSubscription {
		owner = e.q.target
	}
	if s := owner.known.Load(); s == nil || !s.Partitioned {
		return 0
	}
	c, _ := e.count(ctx) // the walk needs no management endpoint
	return int(c.dead)
}

// receiveAll yields the dead letters of a partitioned entity by locking them. A peek is answered
// by one partition, so browsing would pass over the others. expected is their count, if known.
func (w *walk) receiveAll(ctx context.Context, expected int) iter.Seq2[*received, error] {
	start, seen := time.Now(), map[int64]bool{}
	isWanted := func(m *received) bool {
		return !seen[value(m.SequenceNumber)] && !deadLetterOf(m).Time.After(start)
	}
	return func(yield func(*received, error) bool) {
		for lastFound := start; ; {
			wait := emptyWait
			if expected > 0 && len(seen) >= expected {
				wait = quickLook
			}
			page, err := w.receive(ctx, wait)
			found := false
			for _, m := range page {
				if isWanted(m) {
					if seen[value(m.SequenceNumber)], found = true, true; !yield(m, nil) {
						return
					}
				}
			}
			if found {
				lastFound = time.Now()
				continue
			}
			shown := 0
			if err == nil {
				shown, err = w.browser().count(ctx, isWanted)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if left := max(shown, expected-len(seen)); left == 0 || time.Since(lastFound) >= longSilence {
				w.withheld += left
				return
			}
		}
	}
}

// count returns how many of the messages that a scan shows are wanted.
func (use access) count(ctx context.Context, isWanted func(*received) bool) (n int, err error) {
	for m, err := range use.scan(ctx, unbounded) {
		if err != nil {
			return 0, err
		}
		if isWanted(m) {
			n++
		}
	}
	return n, nil
}
