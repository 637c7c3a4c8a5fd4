package handler

import (
	"maps"
	"sync"
	"time"

	"github.com/millrace/millrace/job"
)

const (
	// refusalLimit is how long a job may be refused before that counts as its failure.
	refusalLimit = 24 * time.Hour
	// firstLateDelay doubles with each failure, so that the default nine retries take another day.
	firstLateDelay, maxLateDelay = 3 * time.Minute, refusalLimit / 2
	// maxRemembered bounds the memory that a refused backlog takes.
	maxRemembered = 100_000
	// remindEvery spaces the warnings, as a target that limits its rate refuses on and off.
	remindEvery = 5 * time.Minute
)

// refusals tracks a target that answers 429 or 503 and does not say for how long.
//
// A job's refusalLimit counts from its enqueue. But a job that was delayed, redriven or behind a
// backlog was not being refused all that time. So the count starts no earlier than the target's last
// success before it first refused the job.
type refusals struct {
	mu       sync.Mutex
	accepted time.Time
	began    map[string]time.Time // when each refused job's count started, by its ID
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
		maps.DeleteFunc(r.began, func(_ string, began time.Time) bool { return time.Since(began) > 3*refusalLimit })
	}
	if waited := time.Since(r.beginning(info)); waited < refusalLimit {
		return warn, job.Snooze(snoozeAfter(waited))
	}
	// A worker that has just started cannot tell a delayed job from one that was refused all along.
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
