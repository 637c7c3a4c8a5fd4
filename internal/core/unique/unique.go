// Package unique keeps the keys of unique jobs. A producer sends under a key, and whoever ends the
// job frees it:
//
//	id, duplicate, err := unique.NewKey(hold).Send(ctx, store, send)
//	err = unique.Free(ctx, store, message.Headers)
package unique

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/millrace/millrace/internal/core/claim"
	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/internal/core/send"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/state"
)

// Header carries a unique job's ticket: its key's digest, a dot, and the token of its claim. The
// ticket of a key that is held for a window is [Window].
const Header = envelope.Header + "-unique"

// StateHeader carries the [claim.StateName] of the store that holds the key, unless the queue does.
const StateHeader = envelope.Header + "-state"

// Window is the ticket of a job whose end does not free its key.
const Window = "window"

const prefix = "unique-"

// validTicket checks a header before it becomes a store's key, since any program can write one.
var validTicket = regexp.MustCompile(`^([0-9a-f]{32})\.([A-Z2-7]+)$`)

// record is stored data: every later release must read it.
type record struct {
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"` // of the claim, and once the job is sent, of the key
	Sent    bool      `json:"sent,omitempty"`
	ID      string    `json:"id,omitempty"`
	Window  bool      `json:"window,omitempty"`
}

func (r *record) expired() bool { return !r.Expires.After(time.Now()) }

// Hold says how long a key is held.
type Hold struct {
	Key   string
	Until time.Time
	// Window keeps the key held after its job has ended.
	Window bool
	// InTransaction says that the store is the caller's transaction. That keeps every other writer
	// out, so waiting for another's claim would be a deadlock, and no other goroutine may touch it.
	InTransaction bool
}

// Key is one enqueue's attempt to take a key.
type Key struct {
	hold          Hold
	digest, token string
}

// NewKey returns an attempt with a random token of its own.
func NewKey(hold Hold) *Key { return &Key{hold, claim.Digest(hold.Key), rand.Text()} }

// Ticket is what the job must carry in its [Header].
func (k *Key) Ticket() string {
	if k.hold.Window {
		return Window
	}
	return k.digest + "." + k.token
}

// Marker identifies this attempt. It is the ticket, with the token added where that is [Window].
func (k *Key) Marker() string {
	if k.hold.Window {
		return Window + "." + k.token
	}
	return k.Ticket()
}

func (k *Key) in(store state.Store) *claim.Record[record] {
	return claim.Open[record](store, prefix+k.digest)
}

func (k *Key) heldByAnother(r *record) bool { return r.Token != k.token && !r.expired() }

// sent is the key's record once its job is stored.
func (k *Key) sent(id string) record {
	return record{Token: k.token, Expires: k.hold.Until.UTC(), Sent: true, ID: id, Window: k.hold.Window}
}

// Holder returns the ID of a job that was sent under the key and holds it now, if there is one.
func (k *Key) Holder(ctx context.Context, store state.Store) (id string, held bool, err error) {
	r, err := k.in(store).Read(ctx)
	if err != nil {
		return "", false, fmt.Errorf("reading the unique key: %w", err)
	}
	return r.ID, r.Sent && k.heldByAnother(&r), nil
}

// Send claims the key and calls enqueue, unless the key is held: then it returns the holder's ID.
// It waits for the outcome of another's send under the same key. If enqueue gives up on a send
// that is under way, the claim is kept until that has ended, after Send has returned.
func (k *Key) Send(ctx context.Context, store state.Store, enqueue func() (string, error)) (id string, duplicate bool, err error) {
	shared := k.in(store)
	claimed := false
	holder, err := k.await(ctx, func() (holder record, err error) {
		err = shared.Update(ctx, func(r *record) claim.Step {
			if holder = *r; k.heldByAnother(r) {
				return claim.Keep
			}
			*r = record{Token: k.token, Expires: claim.Until(), Window: k.hold.Window}
			holder, claimed = *r, true
			return claim.Write
		})
		return holder, err
	})
	if err != nil {
		if claimed && ctx.Err() != nil {
			_ = shared.Finish(release(k.token)) // a write that was cut short may have arrived, and would hold up the next try
		}
		return "", false, fmt.Errorf("taking the unique key: %w", err)
	}
	if holder.Token != k.token {
		return holder.ID, true, nil
	}

	stop := func() {}
	if !k.hold.InTransaction {
		stop = shared.Renew(ifHeldBy(k.token, func(r *record) claim.Step {
			r.Expires = claim.Until()
			return claim.Write
		}))
	}
	outcome := queue.Sent{Err: errors.New("the enqueue panicked")}
	defer func() {
		send.Follow(outcome, func(outcome queue.Sent) {
			stop()
			// If this write fails the claim lapses, which can repeat a job but not swallow one. A
			// quick job has freed its key already.
			_ = shared.Finish(ifHeldBy(k.token, func(r *record) claim.Step {
				if outcome.Err != nil {
					return claim.Delete
				}
				*r = k.sent(outcome.ID)
				return claim.Write
			}))
		})
	}()
	outcome.ID, outcome.Err = enqueue()
	return outcome.ID, false, outcome.Err
}

// await repeats take until the key's holder is this attempt, or one whose job has been sent.
func (k *Key) await(ctx context.Context, take func() (holder record, err error)) (record, error) {
	for wait := time.Millisecond; ; wait = min(2*wait, 500*time.Millisecond) {
		holder, err := take()
		switch {
		case err != nil || holder.Sent || holder.Token == k.token:
			return holder, err
		case k.hold.InTransaction:
			return holder, queue.Permanent(errors.New("another enqueue of the key is under way, and this transaction holds it up: roll back and try again"))
		case !retry.Sleep(ctx, wait):
			return holder, ctx.Err()
		}
	}
}

func ifHeldBy(token string, change func(*record) claim.Step) func(*record) claim.Step {
	return func(r *record) claim.Step {
		if r.Token != token {
			return claim.Keep
		}
		return change(r)
	}
}

func release(token string) func(*record) claim.Step {
	return ifHeldBy(token, func(*record) claim.Step { return claim.Delete })
}
