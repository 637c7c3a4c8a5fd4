package relay

import (
	"sort"
	"strings"

	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/queue"
)

const (
	// retryBytes is the most that three counts and three times add to an envelope's line.
	retryBytes = 100
	// reserveBytes also holds a service's message ID, a class, a job's name and a short reason.
	reserveBytes   = 384
	maxReasonBytes = 4096
)

// Reserve is how long a line a message that we send leaves room for.
func Reserve(m *queue.Message) int {
	return len((&envelope.Envelope{ID: m.ID}).String()) + reserveBytes
}

// HasRoom reports whether a line of room bytes holds every retry of m.
func HasRoom(m *queue.Message, room int) bool {
	return len((&envelope.Envelope{ID: m.ID}).String())+retryBytes <= room
}

// Fit shortens e's reason, and if need be drops its job's name, so that its line takes at most
// room bytes. It reports whether that was enough.
func Fit(e *envelope.Envelope, room int) bool {
	reason := e.Reason
	overflows := func(length int) bool {
		e.Reason = strings.ToValidUTF8(reason[:length], "")
		return len(e.String()) > room
	}
	longest := min(len(reason), maxReasonBytes)
	if !overflows(longest) {
		return true
	}
	if overflows(0) {
		e.Job = ""
	}
	return !overflows(max(sort.Search(longest, overflows)-1, 0))
}
