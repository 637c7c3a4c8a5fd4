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

// Service is the steps of which a driver's settlements are made. Each makes one attempt and returns
// one error for each settlement. A call has one to ten, all received from the same queue.
type Service interface {
	// Stays reports whether a Release or Bounce leaves the message where it is.
	Stays(s *queue.Settlement) bool
	// Hide makes each message visible after its Delay, or as late as the service allows.
	Hide(ctx context.Context, settlements []queue.Settlement) []error
	// Copy writes the message that takes each one's place. Releasing a dead letter redrives it.
	Copy(ctx context.Context, settlements []queue.Settlement) []error
	// Delete removes each message.
	Delete(ctx context.Context, settlements []queue.Settlement) []error
}

// Progress records that a move has written its copy, so that a repeat does not. A driver's
// Delivery.Receipt points to a struct that embeds it.
type Progress struct{ copied bool }

func (p *Progress) progress() *Progress { return p }

func progressOf(s *queue.Settlement) *Progress {
	return s.Delivery.Receipt.(interface{ progress() *Progress }).progress()
}

// Extend implements [queue.Queue.Extend].
func Extend(ctx context.Context, service Service, deliveries []*queue.Delivery) []error {
	renewals := make([]queue.Settlement, len(deliveries))
	for i, d := range deliveries {
		renewals[i] = queue.Settlement{Delivery: d, Delay: d.Lease}
	}
	return inTurn(ctx, renewals, service.Hide)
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

	// run does a step for each of the indexes that has had no error so far.
	run := func(do Step, from []queue.Settlement, indexes []int) {
		var batch []queue.Settlement
		var places []int
		for _, i := range indexes {
			if errs[i] == nil {
				batch, places = append(batch, from[i]), append(places, i)
			}
		}
		for j, err := range inTurn(ctx, batch, do) {
			errs[places[j]] = err
		}
	}
	run(service.Hide, hidden, hides)
	run(service.Copy, settlements, copies)
	for _, i := range copies {
		progressOf(&settlements[i]).copied = errs[i] == nil
	}
	run(service.Delete, settlements, deletes)
	return errs
}
