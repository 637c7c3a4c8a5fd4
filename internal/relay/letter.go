package relay

import (
	"time"

	"github.com/millrace/millrace/internal/envelope"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/queue"
)

// maxNamedBytes bounds how far a letter's body is expanded in search of its job's name.
const maxNamedBytes = 4 << 20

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
		dead.Cause, dead.Time = queue.Cause{Job: JobName(d.Body), Class: queue.External, Reason: reason}, stored
	}
	return Letter{DeadLetter: dead, Delivery: d, Key: key}
}

// JobName returns the name of the job in a message's body, or "" if it cannot be read.
func JobName(body []byte) string {
	data, err := wire.Decode(body, maxNamedBytes)
	if err != nil {
		return ""
	}
	descriptor, err := job.Parse(data)
	if err != nil {
		return ""
	}
	return descriptor.Job
}
