package dashboard

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/millrace/millrace/admin"
	"github.com/millrace/millrace/queue"
)

// deadLetters is how the dashboard reaches one queue's dead letters: [indexed] or [sampled].
type deadLetters interface {
	// look returns what can be seen of them. again asks for a view that is not cached.
	look(ctx context.Context, again bool) (deadView, coverage, error)
	// change applies an action, but may ask Confirm about letters that the hint rules out.
	change(ctx context.Context, do action, hint queue.DeadFilter, options admin.DeadOptions) (admin.DeadResult, error)
}

type deadView interface {
	queue.DeadIndex
	// find returns nil if the letter is not there.
	find(ctx context.Context, key letterKey) (*letter, error)
}

// coverage says how much of the truth a view holds.
type coverage struct {
	// AsOf is when it was taken. A bulk action spares the letters that came later, which nobody saw.
	AsOf time.Time `json:"as_of"`
	// Limit, unless zero, is the most letters that a view of this queue holds, and Held how many
	// this one does.
	Limit int `json:"limit"`
	Held  int `json:"held"`
	// Partial reports that there were more.
	Partial bool `json:"partial"`
}

// letterKey tells letters apart even if their sender gave them one ID.
type letterKey struct {
	ID string `json:"id"`
	// Died is in microseconds since 1970, as text, which the page cannot round.
	Died string `json:"died"`
}

func keyOf(d *queue.DeadLetter) letterKey {
	return letterKey{d.ID, strconv.FormatInt(d.Time.UnixMicro(), 10)}
}

// look opens the dead letters of the queue that a request names.
func (d *Dashboard) look(r *http.Request) (*source, deadView, coverage, error) {
	s, err := d.source(r.FormValue("queue"))
	if err != nil {
		return nil, nil, coverage{}, err
	}
	view, covered, err := s.dead.look(r.Context(), r.FormValue("again") != "")
	return s, view, covered, err
}

// indexed reads a driver's own index afresh for each request.
type indexed struct {
	queue.DeadIndex
	admin *admin.Client
}

func (x indexed) look(context.Context, bool) (deadView, coverage, error) {
	return x, coverage{AsOf: time.Now()}, nil
}

func (x indexed) change(ctx context.Context, do action, hint queue.DeadFilter, options admin.DeadOptions) (admin.DeadResult, error) {
	return do(x.admin, ctx, hint, &options)
}

func (x indexed) find(ctx context.Context, key letterKey) (found *letter, err error) {
	err = x.admin.ListDead(ctx, queue.DeadFilter{IDs: []string{key.ID}}, func(d queue.DeadLetter) bool {
		if keyOf(&d) == key {
			found = newLetter(x.admin, d)
		}
		return found == nil
	})
	return found, err
}
