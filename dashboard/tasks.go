package dashboard

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
)

var errClosed = refuse(http.StatusServiceUnavailable, "the dashboard is shutting down")

// tasks runs the work that outlives a request.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc
	log    *slog.Logger

	mu      sync.Mutex
	running sync.WaitGroup
}

func newTasks(log *slog.Logger) *tasks {
	t := &tasks{log: log}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// start returns a channel that closes when work has ended, or nil after close.
func (t *tasks) start(work func(context.Context)) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return nil
	}
	done := make(chan struct{})
	t.running.Go(func() {
		defer close(done)
		_, _ = guard(t.log, func() (ended struct{}, err error) { // guard has logged the error
			work(t.ctx)
			return ended, nil
		})
	})
	return done
}

func (t *tasks) close() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}
