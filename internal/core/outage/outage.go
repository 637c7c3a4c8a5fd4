// Package outage logs a run of faults as two lines, one at its start and one at its end.
//
//	outages := &outage.Log{Logger: logger}
//	outages.Report("the queue", "sending", err)
package outage

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/core/redact"
)

// Log holds the latest fault of each kind of call. It is safe for concurrent use.
type Log struct {
	Logger *slog.Logger
	// Memory, unless zero, is when a fault that has not recurred is forgotten, as the call may never
	// be needed again.
	Memory time.Duration

	mu     sync.Mutex
	faults map[string]fault
}

type fault struct {
	err error
	at  time.Time
}

func (l *Log) current(f fault) bool {
	return f.err != nil && (l.Memory == 0 || time.Since(f.at) < l.Memory)
}

// Report notes how a call to the service went. while names the kind of call.
func (l *Log) Report(service, while string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last, was := l.faults[while]
	if err == nil {
		if delete(l.faults, while); was {
			l.Logger.Info(service+" is working again", "while", while)
		}
		return
	}
	if err = redact.Error(err); !l.current(last) {
		l.Logger.Warn(service+" is failing", "while", while, "error", err)
	}
	if l.faults == nil {
		l.faults = map[string]fault{}
	}
	l.faults[while] = fault{err, time.Now()}
}

// Err returns the faults that still stand, with no password in their text.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, while := range slices.Sorted(maps.Keys(l.faults)) {
		if f := l.faults[while]; l.current(f) {
			errs = append(errs, fmt.Errorf("%s: %w", while, f.err))
		}
	}
	return errors.Join(errs...)
}
