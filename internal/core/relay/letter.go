package relay

import (
	"time"

	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/internal/core/wire"
	"github.com/millrace/millrace/queue"
)

// Letter is a dead letter that was received under [WalkLease].
type Letter struct {
	queue.DeadLetter
	Delivery *queue.Delivery
	// Key is the service's own ID for the message.
	Key string
	// OfOtherQueue marks the letter of another queue that shares the dead-letter queue.
	OfOtherQueue bool
}

// Open copies an envelope onto a message from a live queue. A dead letter that another tool moved
// back starts afresh, as after a redrive.
func Open(m *queue.Message, e *envelope.Envelope) {
	e.Apply(m)
	if !e.Buried.IsZero() {
		m.History = queue.History{}
	}
}

// NewLetter describes a message from a dead-letter queue. One whose envelope has no cause was put
// there by someone else, or had no room for it, and gets the reason and the time given.
func NewLetter(d *queue.Delivery, e *envelope.Envelope, key, reason string, stored time.Time) Letter {
	dead := queue.DeadLetter{Message: d.Message, Cause: e.Cause, Time: e.Buried}
	dead.History = e.History
	if e.Buried.IsZero() {
		dead.Cause, dead.Time = queue.Cause{Job: wire.JobName(d.Body), Class: queue.External, Reason: reason}, stored
	}
	return Letter{DeadLetter: dead, Delivery: d, Key: key}
}
