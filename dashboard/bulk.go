package dashboard

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/core/orphan"
	"github.com/millrace/millrace/queue"
)

var fates = map[string]queue.Fate{"redrive": queue.Revive, "delete": queue.Discard}

// bulkForm asks to redrive or delete either the listed letters, or all that match the group and
// the search and were set aside before a time.
type bulkForm struct {
	Queue, Action string
	Letters       []letterKey

	search
	Group  string
	Before time.Time

	// Expected is how many the page counted, for the progress bar. Zero means that it cannot tell.
	Expected int
}

// progress is how far a bulk action has come.
type progress struct {
	ID       string `json:"id"`
	Action   string `json:"action"`
	Expected int    `json:"expected"`
	// Done counts decisions while it runs, and at its end what the queue confirmed.
	Done    int    `json:"done"`
	Running bool   `json:"running"`
	Stopped bool   `json:"stopped"`
	Error   string `json:"error,omitempty"`
}

// bulkSlot holds a queue's latest bulk action. One runs at a time.
type bulkSlot struct {
	mu     sync.Mutex
	latest progress
}

func (b *bulkSlot) read() *progress {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.latest.ID == "" {
		return nil
	}
	return new(b.latest)
}

func (d *Dashboard) startBulk(r *http.Request) (*progress, error) {
	form, err := decode[bulkForm](r)
	if err != nil {
		return nil, err
	}
	s, err := d.source(form.Queue)
	if err != nil {
		return nil, err
	}
	if _, ok := fates[form.Action]; !ok || (len(form.Letters) == 0) == form.Before.IsZero() {
		return nil, refuse(http.StatusBadRequest, "ask to redrive or delete, and give either the letters or a time")
	}
	cause, err := s.cause(r.Context(), form.Group)
	if err != nil {
		return nil, err
	}
	log := d.options.Logger.With("queue", s.Name, "action", form.Action, "client", r.RemoteAddr)
	done, err := s.bulk.begin(d.tasks, &form, func(ctx context.Context) {
		count, err := s.mend(ctx, &form, cause)
		if errors.Is(err, errPanic) {
			err = fmt.Errorf("%w (more letters may have been changed than were counted)", err)
		}
		s.counter.changed()
		log.Info("the dashboard changed dead letters", "count", count, "error", errorText(err))
		s.bulk.end(count, err)
	})
	waitBriefly(r.Context(), done)
	return s.bulk.read(), err
}

func (d *Dashboard) stopBulk(r *http.Request) (*progress, error) {
	form, err := decode[struct{ Queue, ID string }](r)
	if err != nil {
		return nil, err
	}
	s, err := d.source(form.Queue)
	if err != nil {
		return nil, err
	}
	s.bulk.stop(form.ID)
	return s.bulk.read(), nil
}

func (s *source) mend(ctx context.Context, form *bulkForm, cause *queue.Cause) (int, error) {
	hint := queue.DeadFilter{Job: form.Job, Class: form.Class, Before: form.Before}
	if cause != nil {
		hint.Job, hint.Class, hint.Reason = cause.Job, cause.Class, cause.Reason
	}
	wanted := map[letterKey]bool{}
	for _, key := range form.Letters {
		hint.IDs, wanted[key] = append(hint.IDs, key.ID), true
	}
	listed, matches := len(wanted) > 0, form.matcher()
	return s.walkAndTidy(ctx, hint, func(d queue.DeadLetter) queue.Fate {
		chosen := matches(d.Cause) && (cause == nil || *cause == d.Cause)
		if !listed {
			return s.bulk.decide(chosen && d.Time.Before(form.Before))
		}
		if len(wanted) == 0 {
			return queue.Stop
		}
		key := keyOf(&d)
		defer delete(wanted, key)
		return s.bulk.decide(chosen && wanted[key])
	})
}

// walkAndTidy walks the dead letters, and then deletes the payloads of those that it discarded.
func (s *source) walkAndTidy(ctx context.Context, hint queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) (int, error) {
	orphans := orphan.List{Payloads: s.DeletePayloads}
	count, err := s.dead.walk(ctx, hint, func(d queue.DeadLetter) queue.Fate {
		fate := visit(d)
		if fate == queue.Discard {
			orphans.Add(&d.Message)
		}
		return fate
	})
	if orphans.AllGone(count, err) {
		err = orphans.Delete(ctx)
	}
	return count, err
}

func (b *bulkSlot) begin(t *tasks, form *bulkForm, work func(context.Context)) (<-chan struct{}, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.latest.Running {
		return nil, refuse(http.StatusConflict, "a %s is under way on this queue: wait for it, or stop it", b.latest.Action)
	}
	done := t.start(work)
	if done == nil {
		return nil, errClosed
	}
	b.latest = progress{ID: rand.Text(), Action: form.Action, Expected: form.Expected, Running: true}
	return done, nil
}

// decide ends a stopped walk from inside, so that moves under way are finished and counted.
func (b *bulkSlot) decide(chosen bool) queue.Fate {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.latest.Stopped:
		return queue.Stop
	case !chosen:
		return queue.Keep
	}
	b.latest.Done++
	return fates[b.latest.Action]
}

func (b *bulkSlot) stop(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.latest.Running && b.latest.ID == id {
		b.latest.Stopped = true
	}
}

func (b *bulkSlot) end(count int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.latest.Running, b.latest.Done, b.latest.Error = false, count, errorText(err)
}
