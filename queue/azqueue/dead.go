package azqueue

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/azure"
	"github.com/millrace/millrace/internal/envelope"
	"github.com/millrace/millrace/internal/relay"
	"github.com/millrace/millrace/queue"
)

const externalReason = "put in the poison queue by another program, or too large to carry its reason"

// WalkDead implements [queue.Admin]. The letters are hidden from other walks while it runs. A walk
// that misses some for that reason ends with an error, if the credential may count them.
func (q *Queue) WalkDead(ctx context.Context, filter queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) (int, error) {
	before, err := q.countDead(ctx)
	if err != nil {
		return 0, err
	}
	seen, found, exhausted := map[string]bool{}, map[string]bool{}, false
	receive := func(ctx context.Context) ([]relay.Letter, error) {
		letters, err := q.receiveDead(ctx)
		for _, letter := range letters {
			seen[letter.Key], found[letter.ID] = true, true
		}
		exhausted = len(letters) == 0
		return letters, err
	}
	done, err := relay.Walk(ctx, steps{q}, receive, filter, visit)
	foundAll := len(filter.IDs) > 0 && !slices.ContainsFunc(filter.IDs, func(id string) bool { return !found[id] })
	if err != nil || !exhausted || foundAll || len(seen) >= value(before) {
		return done, err
	}

	// The second count leaves out the letters that someone else has removed meanwhile.
	after, err := q.countDead(ctx)
	if missed := min(*before, value(after)+done) - len(seen); err == nil && missed > 0 {
		err = fmt.Errorf("about %d dead letters in %s were out of reach, as when another listing has them hidden: try again in a minute", missed, q.poison.name)
	}
	return done, err
}

// countDead includes hidden letters. It is nil if the credential may not count them.
func (q *Queue) countDead(ctx context.Context) (*int, error) {
	count, err := q.count(ctx, q.poison)
	switch {
	case missing(err):
		return new(0), nil
	case azure.Denied(err):
		return nil, nil
	}
	return count, err
}

func (q *Queue) receiveDead(ctx context.Context) ([]relay.Letter, error) {
	deliveries, err := q.poison.dequeue(ctx, maxReceive, relay.WalkLease)
	if missing(err) {
		return nil, nil
	}
	letters := make([]relay.Letter, len(deliveries))
	for i, d := range deliveries {
		r := receiptOf(d)
		letters[i] = relay.NewLetter(d, cmp.Or(r.envelope, &envelope.Envelope{}), r.id, externalReason, r.inserted)
	}
	return letters, q.poison.describe(err)
}
