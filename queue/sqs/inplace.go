package sqs

import (
	"cmp"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/relay"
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
	return time.Until(receiptOf(d).sent.Add(q.settings.longestWait()))
}

func (q *Queue) waitsInPlace(s *queue.Settlement) bool {
	return (s.Action == queue.Release || s.Action == queue.Bounce) && steps{q}.Stays(s)
}

// rescue turns a release into a dead letter if SQS would take the message away before its next
// run. Retention would delete it, and the redrive policy would move it with no word of why.
func (q *Queue) rescue(s *queue.Settlement) (rescued bool) {
	if !q.waitsInPlace(s) {
		return false
	}
	d, r := s.Delivery, receiptOf(s.Delivery)
	var reason string
	switch limit := q.settings.maxReceives; {
	case limit > 0 && r.earlierReceives()+1 >= limit:
		reason = fmt.Sprintf("cut short by the queue's maxReceiveCount of %d", limit)
	case d.InPlace && s.Delay > 0 && min(s.Delay, r.hideable()) > q.keepable(d):
		reason = fmt.Sprintf("cut short by the queue's MessageRetentionPeriod of %v", q.settings.retention)
	default:
		return false
	}
	if s.Cause.Reason != "" {
		reason += ": " + s.Cause.Reason
	}
	if s.Cause.Job == "" {
		s.Cause.Job = relay.JobName(d.Body)
	}
	s.Action, s.Cause.Class, s.Cause.Reason = queue.Bury, cmp.Or(s.Cause.Class, queue.External), reason
	return true
}

// announce logs a settlement that went otherwise than its caller asked.
func (q *Queue) announce(s *queue.Settlement, rescued bool) {
	d := s.Delivery
	switch {
	case rescued:
		q.log.Error("dead-lettered a job that SQS would not let wait", "id", d.ID, "error", s.Cause.Reason)
	case d.InPlace && q.waitsInPlace(s) && s.Delay > max(receiptOf(d).hideable(), time.Second):
		q.log.Warn("a job will come back early: SQS hides one that waits in place for 12 hours at most", "id", d.ID, "delay", s.Delay)
	}
}
