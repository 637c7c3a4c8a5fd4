package azqueue

import (
	"cmp"
	"context"

	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/internal/core/relay"
	"github.com/millrace/millrace/queue"
)

const externalReason = "put in the poison queue by another program, or too large to carry its reason"

// WalkDead implements [queue.Admin]. The letters are hidden from other walks while it runs. A walk
// that misses some for that reason ends with an error, if the credential may count them.
func (q *Queue) WalkDead(ctx context.Context, filter queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) (int, error) {
	if q.closed() {
		return 0, queue.ErrClosed
	}
	return relay.Walk(ctx, steps{q}, filter, visit)
}

func (q steps) CountDead(ctx context.Context) (*int, error) {
	count, err := q.count(ctx, q.poison)
	if missing(err) {
		return new(0), nil
	}
	return count, err
}

func (q steps) ReceiveDead(ctx context.Context) ([]relay.Letter, error) {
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
