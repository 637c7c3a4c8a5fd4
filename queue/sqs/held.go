package sqs

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/millrace/millrace/queue"
)

// The driver holds messages that it has received and that no caller has: a job that waits in place
// for its next run, the jobs behind it in its group, and what a spare poll took. They stay hidden
// under the same receipt, so waiting spends none of their deliveries.
const (
	// maxHeld and maxHeldBytes bound the memory. Past them, a job waits on the queue.
	maxHeld, maxHeldBytes = 1000, 64 << 20
	// maxHeldTime leaves a job half of the twelve hours for which a receipt can be renewed.
	maxHeldTime = maxHidden / 2
)

// line is the held messages of one group, oldest first, or one message that is in no group. The
// queue's lock guards it.
type line struct {
	jobs []*queue.Delivery
	// out reports that a caller has the first job, and released that one has had it before.
	out, released bool
	// due is when the first job may go out, and cause is why it waits.
	due   time.Time
	cause queue.Cause
	// renewing reports that a renewal has the waiting jobs, and broken that they must go back.
	renewing, broken bool
}

func (l *line) waiting() []*queue.Delivery {
	if l.out {
		return l.jobs[1:]
	}
	return l.jobs
}

func (l *line) isDue() bool { return !l.out && !time.Now().Before(l.due) }

// isReady also needs a recent renewal, which shows that the message is still there and still ours.
func (l *line) isReady() bool {
	r := receiptOf(l.jobs[0])
	return l.isDue() && !l.renewing && !l.broken && !r.lapsed() && time.Since(r.hidden.Load().since) < r.lease*2/3
}

// markFollowers finds the messages of a batch that came behind another of their group.
func markFollowers(batch []*queue.Delivery) {
	for i, d := range batch {
		receiptOf(d).follower = d.Group != "" && slices.ContainsFunc(batch[:i], func(ahead *queue.Delivery) bool { return ahead.Group == d.Group })
	}
}

// linesOf sorts a batch into lines.
func linesOf(batch []*queue.Delivery) (lines []*line) {
	for _, d := range batch {
		r := receiptOf(d)
		if r.follower {
			r.line = lines[slices.IndexFunc(lines, func(l *line) bool { return l.jobs[0].Group == d.Group })]
		} else {
			r.line = &line{due: time.Now()}
			lines = append(lines, r.line)
		}
		r.line.jobs = append(r.line.jobs, d)
	}
	// A worker runs the first suspect of a batch alone. If that were always the job that kills it,
	// the others would lose as many leases.
	if slices.ContainsFunc(batch, func(d *queue.Delivery) bool { return receiptOf(d).inPlace && d.LostLeases > 0 }) {
		rand.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	}
	return lines
}

// handOut holds the batch that has just arrived, and returns up to limit jobs that are ready.
func (q *Queue) handOut(batch []*queue.Delivery, limit int) []*queue.Delivery {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.handOutLocked(batch, limit)
}

func (q *Queue) handOutLocked(batch []*queue.Delivery, limit int) (ready []*queue.Delivery) {
	q.lines = slices.DeleteFunc(append(q.lines, linesOf(batch)...), func(l *line) bool {
		if len(ready) == limit || q.copying || !l.isReady() {
			return false
		}
		d, r := l.jobs[0], receiptOf(l.jobs[0])
		left := time.Until(r.hidden.Load().until)
		if d.Lease, r.shortened = r.lease, left < r.lease*9/10; r.shortened {
			d.Lease = left
		}
		l.out, ready = true, append(ready, d)
		return len(l.jobs) == 1
	})
	if len(batch) > 0 && len(q.lines) > 0 {
		q.linesChangedLocked()
	}
	return ready
}

func (q *Queue) anyDueLocked() bool { return slices.ContainsFunc(q.lines, (*line).isDue) }

// mayHold reports whether the driver will keep a released job until its next run.
func (q *Queue) mayHold(s *queue.Settlement) bool {
	d, r := s.Delivery, receiptOf(s.Delivery)
	// A job that this worker cannot read goes back, as another worker may know it.
	if !r.inPlace || !isRelease(s) || r.cutShort || s.History.Bounces > d.Bounces || s.Delay > r.holdable() {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(r.line.jobs) > 1 && q.settings().isLastReceive(r) {
		return false // it is their last too, so the jobs behind it must run now
	}
	count, bytes := q.heldLocked()
	return count < maxHeld && bytes < maxHeldBytes
}

func (q *Queue) heldLocked() (count, bytes int) {
	for _, l := range q.lines {
		for _, held := range l.waiting() {
			count, bytes = count+1, bytes+len(held.Body)
		}
	}
	return count, bytes
}

// holdable is how much longer the driver may hold the message.
func (r *receipt) holdable() time.Duration { return time.Until(r.ends) - (maxHidden - maxHeldTime) }

// advance moves a line on, now that its first job is settled, or has lost its lease.
func (q *Queue) advance(s *queue.Settlement, hold, lost bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	d, l := s.Delivery, receiptOf(s.Delivery).line
	if l == nil || !l.out || l.jobs[0] != d {
		return
	}
	l.due, l.cause = time.Now(), queue.Cause{}
	switch {
	case hold && !lost:
		again := *d
		again.History, again.NotBefore = s.History, dueAfter(s.Delay)
		l.jobs[0], l.out, l.released, l.due, l.cause = &again, false, true, l.due.Add(s.Delay), s.Cause
		// It goes to the back, so that the other lines have their turn.
		q.lines = append(slices.DeleteFunc(q.lines, func(other *line) bool { return other == l }), l)
		time.AfterFunc(s.Delay, q.changed.Fire)
	case len(l.jobs) == 1:
		return
	case lost:
		l.broken = true
	case isRelease(s) || receiptOf(d).lapsed():
		l.broken, l.due = true, l.due.Add(s.Delay) // the first job is on the queue, and must run before the others
	default:
		l.jobs, l.out, l.released = l.jobs[1:], false, false
		receiptOf(l.jobs[0]).follower = false
	}
	q.linesChangedLocked()
}

func isRelease(s *queue.Settlement) bool {
	return s.Action == queue.Release || s.Action == queue.Bounce
}

// dueAfter is the NotBefore of a job that waits for delay.
func dueAfter(delay time.Duration) time.Time {
	if delay <= 0 {
		return time.Time{}
	}
	return time.Now().Add(delay)
}
