package handler

import (
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// connectPause is how long after a failure to connect jobs are snoozed without another try.
	connectPause = 500 * time.Millisecond
	// A snooze is up to half the outage so far, so a backlog goes round only a few times.
	minSnooze, maxSnooze = time.Second, 5 * time.Minute
)

// outage tracks how long a target has been unreachable.
type outage struct {
	mu          sync.Mutex
	began, last time.Time // the first and the latest failure; zero while the target is up
}

// recent reports whether a connection has only just failed, and how long to snooze if so.
func (o *outage) recent() (wait time.Duration, down bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.last.IsZero() || time.Since(o.last) >= connectPause {
		return 0, false
	}
	return snoozeAfter(time.Since(o.began)), true
}

// fail records a failure to connect.
func (o *outage) fail() (wait time.Duration, first bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	first = time.Since(o.last) > 2*maxSnooze
	if o.last = time.Now(); first {
		o.began = o.last
	}
	return snoozeAfter(time.Since(o.began)), first
}

// end records a connection, and reports whether it ended an outage.
func (o *outage) end() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	was := !o.last.IsZero()
	o.began, o.last = time.Time{}, time.Time{}
	return was
}

func snoozeAfter(waited time.Duration) time.Duration {
	most := min(max(waited/2, 2*minSnooze), maxSnooze)
	return most/2 + rand.N(most/2)
}
