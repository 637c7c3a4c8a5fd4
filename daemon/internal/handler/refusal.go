package handler

import (
	"maps"
	"sync"
	"time"

	"github.com/millrace/millrace/job"
)

const (
	// patience is how long a job may be refused before that counts as its failure.
	patience = 24 * time.Hour
	// firstLateDelay doubles with each failure, so that the default nine retries take another day.
	firstLateDelay, maxLateDelay = 3 * time.Minute, patience / 2
	// maxRemembered bounds the memory that a refused backlog takes.
	maxRemembered = 100_000
	// remindEvery spaces the warnings, as a target that limits its rate refuses on and off.
	remindEvery = 5 * time.Minute
)

// refusals tracks a target that answers 429 or 503 and does not say for how long.
//
// A job's day begins when it was enqueued. But one that was delayed, redriven or behind a backlog
// was not being refused all that time, so its day begins no earlier than the last job that the
// target accepted before it.
type refusals struct {
	mu       sync.Mutex
	accepted time.Time
	began    map[string]time.Time // each refused job's day, by its ID
	warned   time.Time
}

func (r *refusals) accept() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.accepted = time.Now()
}

// refuse returns a refused job's answer, and whether a warning is due.
func (r *refusals) refuse(info job.Info, reason error) (warn bool, answer error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if warn = time.Since(r.warned) >= remindEvery; warn {
		r.warned = time.Now()
		maps.DeleteFunc(r.began, func(_ string, began time.Time) bool { return time.Since(began) > 3*patience })
	}
	if waited := time.Since(r.beginning(info)); waited < patience {
		return warn, job.Snooze(snoozeAfter(waited))
	}
	// A worker that has just started cannot tell a delayed job from one that has had its day.
	delay := firstLateDelay << min(max(info.Attempt-1, 0), 10)
	return warn, job.RetryAfter(min(delay, maxLateDelay), reason)
}

func (r *refusals) beginning(info job.Info) time.Time {
	if began, known := r.began[info.ID]; known && !began.Before(info.Enqueued) {
		return began
	}
	if len(r.began) >= maxRemembered {
		return info.Enqueued
	}
	if r.began == nil {
		r.began = map[string]time.Time{}
	}
	r.began[info.ID] = info.Enqueued
	if r.accepted.After(info.Enqueued) {
		r.began[info.ID] = r.accepted
	}
	return r.began[info.ID]
}
