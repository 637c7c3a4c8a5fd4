package sqs

import (
	"cmp"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/core/wire"
	"github.com/millrace/millrace/queue"
)

// retentionMargin is the most of the retention that is set aside for a waiting job to be received in.
const retentionMargin = time.Hour

// longestWait is how long a new message can be hidden, and still be received before SQS deletes it.
func (s *settings) longestWait() time.Duration {
	return s.retention - min(s.retention/2, retentionMargin)
}

// retentionLeft is what d has left of longestWait. It is negative once that is past.
func (q *Queue) retentionLeft(d *queue.Delivery) time.Duration {
	return time.Until(receiptOf(d).sent.Add(q.settings().longestWait()))
}

// whyCutShort returns the cause of the dead letter that a release must become if SQS would take the
// message away before its next run, or else nil. Retention would delete the message. The redrive
// policy would move it without its reason, unless the driver holds it and so needs no further receive.
func (q *Queue) whyCutShort(s *queue.Settlement, held bool) *queue.Cause {
	d, r := s.Delivery, receiptOf(s.Delivery)
	var reason string
	switch {
	case !(steps{q}).Stays(s):
		return nil
	case !held && q.settings().isLastReceive(r):
		reason = fmt.Sprintf("cut short by the queue's maxReceiveCount of %d", q.settings().maxReceives)
	case r.inPlace && s.Delay > 0 && min(s.Delay, r.hideLimit()) > q.retentionLeft(d):
		reason = fmt.Sprintf("cut short by the queue's MessageRetentionPeriod of %v", q.settings().retention)
	default:
		return nil
	}
	if s.Cause.Reason != "" {
		reason += ": " + s.Cause.Reason
	}
	return &queue.Cause{Job: cmp.Or(s.Cause.Job, wire.JobName(d.Body)), Class: cmp.Or(s.Cause.Class, queue.External), Reason: reason}
}
