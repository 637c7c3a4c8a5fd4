package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/admin"
	"github.com/millrace/millrace/queue"
)

const (
	// sampleLimit bounds the requests of one look, since a cloud service shows a dead letter only
	// by leasing it.
	sampleLimit = 500
	// sampleLife is how long a look is reused, and sampleRest the least time between two.
	sampleLife = 2 * time.Minute
	sampleRest = 5 * time.Second
)

var errBusy = refuse(http.StatusConflict, "a redrive or delete is going through these dead letters: they can be listed when it ends")

// sampled keeps the first letters of a walk, for a driver that has no index.
type sampled struct {
	admin *admin.Client
	tasks *tasks
	// walking is held through a walk, since a walk hides letters from any other.
	walking sync.Mutex

	mu       sync.Mutex
	last     *sample
	taking   <-chan struct{}
	changing bool
}

// sample is the result of one look. It never changes.
type sample struct {
	coverage
	letters []*letter // the latest first
	ended   time.Time
	err     error
}

func (s *sampled) look(ctx context.Context, again bool) (deadView, coverage, error) {
	s.mu.Lock()
	last := s.last
	life := sampleLife
	if last != nil && (again || len(last.letters) == 0 || last.err != nil) {
		life = sampleRest
	}
	if s.changing || last != nil && time.Since(last.ended) < life {
		s.mu.Unlock()
		return last.view()
	}
	if s.taking == nil {
		s.taking = s.tasks.start(s.take)
	}
	taking := s.taking
	s.mu.Unlock()
	if taking == nil {
		return nil, coverage{}, errClosed
	}

	select {
	case <-taking:
	case <-ctx.Done():
		return nil, coverage{}, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last.view()
}

func (s *sampled) take(ctx context.Context) {
	s.walking.Lock()
	defer s.walking.Unlock()
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	next := &sample{coverage: coverage{AsOf: time.Now(), Limit: sampleLimit}}
	next.err = s.admin.ListDead(ctx, queue.DeadFilter{}, func(d queue.DeadLetter) bool {
		if next.Partial = len(next.letters) == sampleLimit; !next.Partial {
			next.letters = append(next.letters, newLetter(s.admin, d))
		}
		return !next.Partial
	})
	if errors.Is(next.err, context.DeadlineExceeded) && len(next.letters) > 0 {
		next.err, next.Partial = nil, true
	}
	slices.SortStableFunc(next.letters, func(a, b *letter) int { return b.Time.Compare(a.Time) })
	// A worker's clock may be a little ahead. AsOf moves past its letters, so that a bulk action includes them.
	for _, l := range next.letters {
		if !l.Time.Before(next.AsOf) && time.Until(l.Time) < time.Minute {
			next.AsOf = l.Time.Add(time.Microsecond)
		}
	}
	next.ended = time.Now()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.last, s.taking = next, nil
}

// change ignores the hint: the service has to hand over every letter anyway, and an action that
// sees each can stop at any point.
func (s *sampled) change(ctx context.Context, do action, _ queue.DeadFilter, options admin.DeadOptions) (admin.DeadResult, error) {
	s.mu.Lock()
	s.changing = true
	s.mu.Unlock()
	s.walking.Lock()
	defer s.walking.Unlock()

	s.mu.Lock()
	last := cmp.Or(s.last, &sample{})
	s.mu.Unlock()
	left := map[letterKey]bool{}
	for _, l := range last.letters {
		left[keyOf(&l.DeadLetter)] = true
	}
	result, err := do(s.admin, ctx, queue.DeadFilter{}, &admin.DeadOptions{Stop: options.Stop, Confirm: func(d queue.DeadLetter) bool {
		chosen := options.Confirm(d)
		if chosen {
			delete(left, keyOf(&d))
		}
		return chosen
	}})

	// What remains of the sample is kept if it is still true, so that changing one letter does not
	// cost another look.
	next := *last
	next.letters = slices.DeleteFunc(slices.Clone(last.letters), func(l *letter) bool { return !left[keyOf(&l.DeadLetter)] })
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last, s.changing = &next, false; err != nil || result.Letters == 0 || len(next.letters) == 0 {
		s.last = nil
	}
	return result, err
}

func (s *sample) view() (deadView, coverage, error) {
	if s == nil {
		return nil, coverage{}, errBusy
	}
	covered := s.coverage
	covered.Held = len(s.letters)
	return s, covered, s.err
}

func (s *sample) DeadCauses(_ context.Context, visit func(queue.Cause, int)) error {
	counts := map[queue.Cause]int{}
	for _, l := range s.letters {
		counts[l.Cause]++
	}
	for _, l := range s.letters {
		if n := counts[l.Cause]; n > 0 {
			visit(l.Cause, n)
			delete(counts, l.Cause)
		}
	}
	return nil
}

func (s *sample) DeadPage(_ context.Context, filter queue.DeadFilter, exactly *queue.Cause, offset, limit int) (page []queue.DeadLetter, total int, err error) {
	for _, l := range s.letters {
		if filter.Match(&l.DeadLetter) && (exactly == nil || *exactly == l.Cause) {
			if total++; total > offset && len(page) < limit {
				page = append(page, l.DeadLetter)
			}
		}
	}
	return page, total, nil
}

func (s *sample) find(_ context.Context, key letterKey) (*letter, error) {
	for _, l := range s.letters {
		if keyOf(&l.DeadLetter) == key {
			return l, nil
		}
	}
	return nil, nil
}
