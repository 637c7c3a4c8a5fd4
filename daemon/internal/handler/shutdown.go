package handler

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/job"
)

// Shutdown tells handlers how far the worker's stop has come.
type Shutdown struct {
	signalled context.Context
	began     atomic.Pointer[time.Time] // is set just after signalled ends
	over      context.Context           // ends at StopCommands
	end       context.CancelFunc
	commands  sync.RWMutex // each running command holds it for reading
}

// NewShutdown returns a shutdown that begins when signalled ends.
func NewShutdown(signalled context.Context) *Shutdown {
	s := &Shutdown{signalled: signalled}
	s.over, s.end = context.WithCancel(context.Background())
	context.AfterFunc(signalled, func() { s.began.Store(new(time.Now())) })
	return s
}

// StopCommands stops the running commands, and returns when they have ended. Their jobs then wait
// to be cancelled. Cancelling first would release a job while its command is still cleaning up.
func (s *Shutdown) StopCommands() {
	s.end()
	s.commands.Lock()
	defer s.commands.Unlock()
}

func (s *Shutdown) hasBegun() bool { return s.signalled.Err() != nil }

// beganWithin reports whether the worker was told to stop no longer ago than this.
func (s *Shutdown) beganWithin(ago time.Duration) bool {
	began := s.began.Load()
	return s.hasBegun() && (began == nil || time.Since(*began) <= ago)
}

// beginsWithin reports whether the worker has been told to stop, or is so within the wait.
func (s *Shutdown) beginsWithin(ctx context.Context, wait time.Duration) bool {
	select {
	case <-s.signalled.Done():
	case <-ctx.Done():
	case <-time.After(wait):
	}
	return s.hasBegun()
}

// interrupted is the answer of a job that the shutdown cut short. It spends none of its budget.
func interrupted() error { return job.Snooze(0) }
