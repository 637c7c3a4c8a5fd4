package unique

import (
	"cmp"
	"context"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/state"
)

// Committer is the state of a queue that is a database, where a key and its job need no claim, as
// they can be stored in one transaction. Such a queue's Purge frees the keys of the jobs it deletes.
type Committer interface {
	state.Store
	// Owner returns the queue that Commit sends to.
	Owner() queue.Queue
	// Commit keeps all that change does, or after an error none of it. Nobody else changes what it
	// has read meanwhile. It may be run more than once, but not after Commit has returned.
	Commit(ctx context.Context, change Change) error
}

// Change works on the state and the queue as they are within one transaction.
type Change func(store state.Store, send func(queue.Message) queue.Sent) error

// CommitterOf returns q's own state if that is a [Committer]. A wrapper of such a queue has none,
// since a commit would go around the wrapper's Send.
func CommitterOf(q queue.Queue) (Committer, bool) {
	store, _ := state.For(q, nil) // with an error, store is nil
	c, ok := store.(Committer)
	return c, ok && c.Owner() == q
}

// Commit stores the key and m, which must carry the ticket, unless the key is held: then it returns
// the holder's ID. It waits for the outcome of a claim, which [Key.Send] may have made elsewhere.
func (k *Key) Commit(ctx context.Context, c Committer, m queue.Message) (id string, duplicate bool, err error) {
	holder, err := k.await(ctx, c, func() (holder record, err error) {
		take := func(store state.Store, send func(queue.Message) queue.Sent) error {
			var sent queue.Sent
			err := k.in(store).Try(ctx, func(r *record) claim.Step {
				if holder = *r; k.heldByAnother(r) {
					return claim.Keep
				}
				if sent = send(m); sent.Err != nil {
					return claim.Keep
				}
				*r = k.sent(sent.ID)
				holder = *r
				return claim.Write
			})
			return cmp.Or(sent.Err, err)
		}
		err = retry.Do(ctx, func(ctx context.Context) error { return c.Commit(ctx, take) })
		return holder, err
	})
	if err != nil {
		return "", false, err
	}
	return holder.ID, holder.Token != k.token, nil
}
