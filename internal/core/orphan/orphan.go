// Package orphan deletes the stored payloads of dead letters that were discarded.
//
//	orphans := orphan.List{Payloads: payloads}
//	orphans.Add(&letter.Message) // for each letter that a walk discards
//	if orphans.AllGone(discarded, err) { err = orphans.Delete(ctx) }
package orphan

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/queue"
)

// List gathers payloads during one walk of the dead letters.
type List struct {
	// Payloads may be nil, which owns no payload.
	Payloads *payload.Options

	letters  int
	pointers []queue.Message
}

// Add notes a letter that the walk is told to discard.
func (l *List) Add(m *queue.Message) {
	if l.letters++; l.Payloads.Owns(m) {
		l.pointers = append(l.pointers, queue.Message{Body: m.Body, Headers: m.Headers})
	}
}

// Len counts the payloads.
func (l *List) Len() int { return len(l.pointers) }

// AllGone reports whether a walk's results show that it discarded every letter. If not, any of
// them may still be there, or have been redriven, and so need its payload.
func (l *List) AllGone(discarded int, err error) bool { return err == nil && discarded == l.letters }

// Delete deletes the payloads, and stops at the first failure.
func (l *List) Delete(ctx context.Context) error {
	const atOnce = 8
	if l.Len() == 0 {
		return nil
	}
	deletes, deleting := errgroup.WithContext(ctx)
	deletes.SetLimit(atOnce)
	for i := 0; i < len(l.pointers) && deleting.Err() == nil; i++ {
		deletes.Go(func() (err error) {
			defer func() {
				if value := recover(); value != nil { // the caller could not recover it on this goroutine
					err = fmt.Errorf("the store's Delete panicked: %v", value)
				}
			}()
			return l.Payloads.Delete(deleting, &l.pointers[i])
		})
	}
	if err := cmp.Or(deletes.Wait(), ctx.Err()); err != nil {
		return fmt.Errorf("the dead letters are gone, but some of their payloads stay: %w", err)
	}
	return nil
}
