package servicebus

import (
	"bytes"
	"context"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/queue"
)

// step is what is to happen next to a session's first message.
type step string

const (
	stepRetry      step = "retry"
	stepComplete   step = "complete"
	stepDeadLetter step = "dead-letter"
)

// progressFormat is the line that starts a session's state. It is stored data, which every later
// release must read.
const progressFormat = "millrace %d %d %s %s\n"

// progress is how far a session's first message has got. That message cannot be replaced by a copy
// without losing its place, so this is kept in the session's state, for whoever locks it next.
type progress struct {
	// number is the message's sequence number, and deliveries was its delivery count.
	number     int64
	deliveries uint32
	// step is empty if nothing is stored.
	step step
	// Envelope has a retry's History and due time, or a dead letter's History and cause.
	envelope.Envelope
}

func (p *progress) isOf(m *received) bool { return p.step != "" && p.number == value(m.SequenceNumber) }

// resume gives d what is stored of it, and returns how many of its earlier deliveries that leaves
// unexplained.
func (p *progress) resume(d *queue.Delivery, m *received, earlier int) int {
	if !p.isOf(m) {
		return earlier
	}
	d.History = p.History
	if p.NotBefore.After(d.NotBefore) {
		d.NotBefore = p.NotBefore
	}
	if !p.NotBefore.IsZero() && !d.InPlace {
		return 0 // it was waiting when its worker died, so it was not the cause
	}
	return max(int(m.DeliveryCount)-int(p.deliveries), 0)
}

// disposition is how to carry out a step that ends the message.
func (p *progress) disposition() disposition {
	if p.step == stepDeadLetter {
		return deadLetter(p.Envelope)
	}
	return complete
}

// sessionState is what the service stores with a session.
type sessionState struct {
	progress
	// foreign is what another program stored there, which is kept.
	foreign []byte
}

func loadState(ctx context.Context, receiver *azservicebus.SessionReceiver) (s sessionState, err error) {
	defer survive(&err)
	stored, err := receiver.GetSessionState(ctx, nil)
	if err != nil {
		return s, err
	}
	var line string
	_, foreignErr := fmt.Sscanf(string(stored), progressFormat, &s.number, &s.deliveries, &s.step, &line)
	if foreignErr == nil {
		s.Envelope, foreignErr = envelope.Parse(line)
	}
	if foreignErr == nil {
		_, s.foreign, _ = bytes.Cut(stored, []byte("\n"))
	} else {
		s = sessionState{foreign: stored}
	}
	return s, nil
}

// store records the progress of m.
func (s *sessionState) store(ctx context.Context, receiver *azservicebus.SessionReceiver, m *received, p progress) error {
	p.number, p.deliveries = value(m.SequenceNumber), m.DeliveryCount
	// A write that is not confirmed may have arrived, and must be cleared like any other.
	s.progress = p
	line := fmt.Appendf(nil, progressFormat, p.number, p.deliveries, p.step, p.String())
	return receiver.SetSessionState(ctx, append(line, s.foreign...), nil)
}

// clear removes our line, which would outlive the session's messages. One that cannot be removed
// takes room and misleads nobody, as no other message has its number.
func (s *sessionState) clear(ctx context.Context, receiver *azservicebus.SessionReceiver) {
	if s.step != "" && receiver.SetSessionState(ctx, s.foreign, nil) == nil {
		s.progress = progress{}
	}
}
