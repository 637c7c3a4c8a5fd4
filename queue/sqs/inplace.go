package sqs

import (
	"cmp"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/core/wire"
	"github.com/millrace/millrace/queue"
)

// retentionMargin is the most that a waiting job keeps of the retention, in which to be received.
const retentionMargin = time.Hour

// longestWait is how long a new message can be hidden, and still be received before SQS deletes it.
func (s *settings) longestWait() time.Duration {
	return s.retention - min(s.retention/2, retentionMargin)
}

// keepable is what d has left of longestWait. It is negative once that is past.
func (q *Queue) keepable(d *queue.Delivery) time.Duration {
	return time.Until(receiptOf(d).sent.Add(q.settings().longestWait()))
}

// buryIfCutShort turns a release into a dead letter if SQS would take the message away before its
// next run. Retention would delete it, and the redrive policy would move it with no word of why,
// unless the driver holds it and so needs no further receive.
func (q *Queue) buryIfCutShort(s *queue.Settlement, held bool) {
	if !isRelease(s) || !(steps{q}).Stays(s) {
		return
	}
	d, r := s.Delivery, receiptOf(s.Delivery)
	var reason string
	switch {
	case !held && q.settings().isLastReceive(r):
		reason = fmt.Sprintf("cut short by the queue's maxReceiveCount of %d", q.settings().maxReceives)
	case r.inPlace && s.Delay > 0 && min(s.Delay, r.hideable()) > q.keepable(d):
		reason = fmt.Sprintf("cut short by the queue's MessageRetentionPeriod of %v", q.settings().retention)
	default:
		return
	}
	if s.Cause.Reason != "" {
		reason += ": " + s.Cause.Reason
	}
	if s.Cause.Job == "" {
		s.Cause.Job = wire.JobName(d.Body)
	}
	s.Action, s.Cause.Class, s.Cause.Reason = queue.Bury, cmp.Or(s.Cause.Class, queue.External), reason
	r.cutShort = true
}

// announce logs a settlement that went otherwise than its caller asked.
func (q *Queue) announce(s *queue.Settlement) {
	d, r := s.Delivery, receiptOf(s.Delivery)
	switch {
	case r.cutShort:
		q.log.Error("dead-lettered a job that SQS would not let wait", "id", d.ID, "error", s.Cause.Reason)
	case r.inPlace && !r.follower && isRelease(s) && q.counts.state() == nil && s.Delay > max(r.hideable(), time.Second):
		q.log.Warn("a job may run early: SQS hides one that waits in place for 12 hours at most; give the queue a state", "id", d.ID, "delay", s.Delay)
	}
}
