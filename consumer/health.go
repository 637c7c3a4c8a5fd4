package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/millrace/millrace/internal/core/redact"
	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/stats"
)

// patience is how long a settlement, or a receive that someone waits for, is tried again.
const patience = 2 * time.Minute

// attempts paces the repeats of a call that keeps failing.
type attempts struct {
	backoff.BackOff
	since time.Time
}

func newAttempts() *attempts { return &attempts{retry.Backoff(), time.Now()} }

func (a *attempts) exhausted() bool { return time.Since(a.since) > patience }

// call is a kind of request to a queue, as logs and Health name it.
type call string

const (
	receiveCall call = "receiving"
	renewCall   call = "renewing leases"
	settleCall  call = "settling"
	// refusedCall is apart from settleCall so that acknowledgements do not hide a refused copy.
	refusedCall call = "requeuing or dead-lettering"
	payloadCall call = "reading payloads"
	keyCall     call = "freeing unique keys"
	onEndCall   call = "ending jobs"
)

func (c call) service() string {
	return cmp.Or(map[call]string{payloadCall: "the payload store", keyCall: "the shared state", onEndCall: "OnEnd"}[c], "the queue")
}

// health holds the latest fault of each kind of call to each queue. A fault goes when such a call
// succeeds, or when it has not recurred for a while, as the call may never be needed again.
type health struct {
	mu     sync.Mutex
	faults map[healthKey]fault
}

type healthKey struct {
	queue string
	call  call
}

type fault struct {
	err     error
	expires time.Time
}

func (h *health) err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var errs []error
	for key, f := range h.faults {
		if time.Now().Before(f.expires) {
			errs = append(errs, fmt.Errorf("%s: %w", key.call, f.err))
		}
	}
	return errors.Join(errs...)
}

func (s *session) report(f *feed, c call, err error) {
	if err != nil {
		s.faulted(f, c, err)
	} else {
		s.recovered(f, c)
	}
}

// faulted logs only the first of a run of faults, so that an outage is two lines.
func (s *session) faulted(f *feed, c call, err error) {
	s.options.Stats.Count(stats.ServiceError)
	err = redact.Error(err)
	h, key, now := &s.health, healthKey{f.Name, c}, time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !now.Before(h.faults[key].expires) {
		s.queueLog(f).Warn(c.service()+" is failing", "while", string(c), "error", err)
	}
	if h.faults == nil {
		h.faults = map[healthKey]fault{}
	}
	h.faults[key] = fault{err, now.Add(max(patience, 2*s.options.Lease))}
}

func (s *session) recovered(f *feed, c call) {
	h, key := &s.health, healthKey{f.Name, c}
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, was := h.faults[key]; was {
		delete(h.faults, key)
		s.queueLog(f).Info(c.service()+" is working again", "while", string(c))
	}
}

func (s *session) queueLog(f *feed) *slog.Logger {
	if f.Name == "" {
		return s.options.Logger
	}
	return s.options.Logger.With("queue", f.Name)
}

func (s *session) log(t *task) *slog.Logger { return s.queueLog(t.source).With("id", t.ID) }
