// Package relay is what Storage Queues and SQS have in common. Neither can move a message or
// browse, so a move is a copy and then a delete, and dead letters are walked by receiving them.
//
//	errs := relay.Settle(ctx, service, settlements)
package relay

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/queue"
)

// Service is a driver's single steps. Each makes one attempt and returns one error for each
// settlement. Those of one call were received from the same queue, and number from one to a
// receive's worth.
type Service interface {
	// Stays reports whether a Release or Bounce leaves the message where it is.
	Stays(s *queue.Settlement) bool
	// Hide makes each message visible after its Delay, or as late as the service allows.
	Hide(ctx context.Context, settlements []queue.Settlement) []error
	// Copy writes the message that takes each one's place. Releasing a dead letter revives it.
	Copy(ctx context.Context, settlements []queue.Settlement) []error
	// Delete removes each message.
	Delete(ctx context.Context, settlements []queue.Settlement) []error
}

// Progress is how far a move got. A driver's Delivery.Receipt points to a struct that embeds it.
type Progress struct{ copied bool }

func (p *Progress) progress() *Progress { return p }

func progressOf(s *queue.Settlement) *Progress {
	return s.Delivery.Receipt.(interface{ progress() *Progress }).progress()
}

// Extend implements [queue.Queue.Extend].
func Extend(ctx context.Context, service Service, deliveries []*queue.Delivery) []error {
	if len(deliveries) == 0 {
		return nil
	}
	renewals := make([]queue.Settlement, len(deliveries))
	for i, d := range deliveries {
		renewals[i] = queue.Settlement{Delivery: d, Delay: d.Lease}
	}
	return service.Hide(ctx, renewals)
}

// Settle implements [queue.Queue.Settle].
func Settle(ctx context.Context, service Service, settlements []queue.Settlement) []error {
	errs := make([]error, len(settlements))
	var hides, copies, deletes []int
	hidden := make([]queue.Settlement, len(settlements))
	for i := range settlements {
		s := &settlements[i]
		switch {
		case s.Action < queue.Ack || s.Action > queue.Bury:
			errs[i] = queue.Permanent(fmt.Errorf("%d is not a way to settle a message", s.Action))
		case s.Action == queue.Ack || progressOf(s).copied:
			deletes = append(deletes, i)
		case s.Action != queue.Bury && service.Stays(s):
			hidden[i], hides = *s, append(hides, i)
		default:
			// A move starts with a renewal, so that a worker that lost the lease writes no copy.
			hidden[i] = queue.Settlement{Delivery: s.Delivery, Delay: s.Delivery.Lease}
			hides, copies, deletes = append(hides, i), append(copies, i), append(deletes, i)
		}
	}

	// step does its part for each of the indexes that has had no error so far.
	step := func(do func(context.Context, []queue.Settlement) []error, from []queue.Settlement, indexes []int) {
		var batch []queue.Settlement
		var places []int
		for _, i := range indexes {
			if errs[i] == nil {
				batch, places = append(batch, from[i]), append(places, i)
			}
		}
		if len(batch) > 0 {
			for j, err := range do(ctx, batch) {
				errs[places[j]] = err
			}
		}
	}
	step(service.Hide, hidden, hides)
	step(service.Copy, settlements, copies)
	for _, i := range copies {
		progressOf(&settlements[i]).copied = errs[i] == nil
	}
	step(service.Delete, settlements, deletes)
	return errs
}
