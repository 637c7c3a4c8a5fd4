package consumer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/redact"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/unique"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/state"
)

const (
	keyCall call = "freeing unique keys"
	// keyWait is how long a settlement waits for its key to be freed.
	keyWait = 2 * time.Second
	// sweepPause keeps a sweep that fails, or that another replica has, from being tried for each job.
	sweepPause = time.Minute
)

// endsUnique reports whether v is the end of a job that holds a unique key.
func endsUnique(t *task, v *verdict) bool {
	return len(t.Headers) > 0 && t.Headers[unique.Header] != "" && (v.Action == queue.Ack || v.Action == queue.Bury)
}

// freeKey frees the key of a decided task, and then lines the task up to be settled: in that
// order, a crash in between repeats the job and does not strand its key. In an outage of the store
// the settlement goes ahead, and the key is freed later.
func (s *session) freeKey(t *task, outage bool) {
	ticket, f := t.Headers[unique.Header], t.source
	other := f.State
	if other == nil {
		other = s.options.State
	}
	store, err := state.For(f.Queue, other)
	if err != nil {
		s.faulted(f, keyCall, err)
		s.locked(func() { s.lineUp(t) })
		return
	}
	done := !outage && s.free(f, store, ticket, keyWait)
	s.locked(func() {
		s.lineUp(t)
		s.sweep(f, store)
		if done {
			return
		}
		if f.unfreed = append(f.unfreed, ticket); len(f.unfreed) == 1 {
			s.calls.Go(func() { s.freeLater(f, store) })
		}
	})
}

func (s *session) free(f *feed, store state.Store, ticket string, timeout time.Duration) (done bool) {
	ctx, cancel := context.WithTimeout(s.callCtx, timeout)
	defer cancel()
	err := unique.Free(ctx, store, ticket)
	s.report(f, keyCall, err)
	return err == nil || queue.IsPermanent(err)
}

// freeLater works through the keys that an outage left, until none remain or the session ends.
func (s *session) freeLater(f *feed, store state.Store) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(f.unfreed) > 0 && !s.over {
		tickets := slices.Clone(f.unfreed[:min(len(f.unfreed), s.slots)])
		s.mu.Unlock()
		done := make([]bool, len(tickets))
		var calls sync.WaitGroup
		for i, ticket := range tickets {
			calls.Go(func() { done[i] = s.free(f, store, ticket, retry.CallTimeout) })
		}
		if calls.Wait(); slices.Contains(done, false) {
			retry.Sleep(s.callCtx, retry.Patience)
		}
		s.mu.Lock()
		f.unfreed = f.unfreed[len(tickets):]
		for i, ticket := range tickets {
			if !done[i] {
				f.unfreed = append(f.unfreed, ticket)
			}
		}
	}
	if len(f.unfreed) > 0 {
		s.queueLog(f).Error("could not free unique keys; they stay held until they expire", "count", len(f.unfreed))
	}
}

// sweep deletes expired keys in the background, if it is time. Only unique jobs set it off, so
// other queues pay nothing.
func (s *session) sweep(f *feed, store state.Store) {
	if f.sweeping || time.Now().Before(f.sweepAt) {
		return
	}
	f.sweeping = true
	ctx, end := s.callCtx, func() {}
	if s.finite {
		// Where every session is a short drain, no sweep would otherwise get anywhere.
		ctx, end = claim.Linger(ctx, settleGrace)
	}
	s.calls.Go(func() {
		defer end()
		next, err := unique.Sweep(ctx, store)
		if err != nil && ctx.Err() == nil {
			s.queueLog(f).Warn("could not delete expired unique keys", "error", redact.Error(err))
		}
		s.locked(func() { f.sweeping, f.sweepAt = false, time.Now().Add(max(time.Until(next), sweepPause)) })
	})
}
