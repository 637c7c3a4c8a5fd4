package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

const (
	// countPatience is how long a walk goes on in silence while the count says that there is more.
	countPatience = 15 * time.Second
	// blindPatience is the same for a walk that may not count.
	blindPatience = 3 * time.Second
	// silencePause paces a service whose receive does not wait.
	silencePause = 250 * time.Millisecond
)

// Counter is a [Service] that can estimate its dead letters, the hidden ones included. It retries
// passing faults itself.
type Counter interface {
	CountDead(ctx context.Context) (int, error)
}

// ending decides whether a walk that has received nothing has seen every letter.
type ending struct {
	counter Counter
	// atStart is the count before the walk changed anything, or -1 if it is not known.
	atStart     int
	silentSince time.Time
}

func newEnding(ctx context.Context, service Service) *ending {
	e := &ending{atStart: -1}
	if e.counter, _ = service.(Counter); e.counter != nil {
		if count, err := e.counter.CountDead(ctx); err == nil {
			e.atStart = count
		}
	}
	return e
}

// confirm reports whether the walk is over, given how many letters it holds and has seen. It fails
// if some stay out of reach.
func (e *ending) confirm(ctx context.Context, held, seen int) (over bool, err error) {
	if e.counter == nil {
		return true, nil
	}
	if e.silentSince.IsZero() {
		e.silentSince = time.Now()
	}
	count, err := e.counter.CountDead(ctx)
	switch silence := time.Since(e.silentSince); {
	case queue.IsPermanent(err):
		over = silence >= blindPatience
	case err != nil:
		return false, fmt.Errorf("some dead letters may have been missed: %w", err)
	case count <= held:
		over = true
	case silence < countPatience:
	case e.atStart >= 0 && seen >= e.atStart:
		over = true // the count lags behind what the walk has removed
	default:
		return false, fmt.Errorf("about %d dead letters were missed, as the service would not deliver them: "+
			"another listing may hold them, so try again in a minute", count-held)
	}
	if !over && !retry.Sleep(ctx, silencePause) {
		return false, ctx.Err()
	}
	return over, nil
}
