// Package output stands between a worker and its standard output and error, so that nothing fails
// or hangs with whatever reads them.
//
//	stdout := output.NewStream(os.Stdout, func() *slog.Logger { return log })
//	defer stdout.Flush(ctx)
package output

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"github.com/millrace/millrace/internal/core/wake"
)

// The limits on the backlog differ so that a command that floods a stream leaves room for the log.
const (
	// Commands' output waits for room above commandLimit.
	commandLimit = 4 << 20
	// Jobs keep their slots above paceLimit, so that the log stops growing.
	paceLimit = 6 << 20
	// Log lines are dropped above logLimit.
	logLimit = 8 << 20
)

const (
	// A reader that takes nothing for stallAfter is no longer waited for.
	stallAfter = 5 * time.Second
	// logWait is how long a log line is waited for, so that a crash right after it does not lose it.
	logWait = 50 * time.Millisecond
	// catchUpWait is the same for the output of jobs that have ended.
	catchUpWait = 2 * time.Second
	// atomicBytes is the most that a pipe takes in one piece, beside other writers.
	atomicBytes = 4096
)

var errTooSlow = errors.New("its reader is stalled or too slow")

// Stream writes whole lines, in order, from a bounded backlog. It keeps no goroutine while idle.
type Stream struct {
	to  io.Writer
	log func() *slog.Logger

	mu       sync.Mutex
	backlog  []byte    // starts with the piece that is being written
	done     int64     // bytes that have left the backlog
	moved    time.Time // when the write in progress began
	behind   bool      // a log line outlasted logWait, and the backlog has not emptied since
	slow     bool      // the same, for CatchUp
	dropped  int       // bytes, since that was last logged
	notes    int       // notes of losses that are on their way to the log
	progress wake.Signal
}

// NewStream returns a stream that logs what it drops. The logger may write to the stream itself.
func NewStream(to io.Writer, log func() *slog.Logger) *Stream { return &Stream{to: to, log: log} }

// Write takes log lines. It never fails, and never waits for a reader that has fallen behind.
func (s *Stream) Write(lines []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.add(lines, logLimit) && !s.behind {
		ctx, cancel := context.WithTimeout(context.Background(), logWait)
		defer cancel()
		end := s.done + int64(len(s.backlog))
		s.behind = !s.await(ctx, func() bool { return s.done >= end })
	}
	return len(lines), nil
}

// forward takes a command's lines. It waits for room, until ctx ends or the reader stalls.
func (s *Stream) forward(ctx context.Context, lines []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.await(ctx, func() bool { return len(s.backlog) < commandLimit })
	s.add(lines, commandLimit)
}

// CatchUp waits until what the stream and the pipe, if any, hold now is written. It does not wait
// for a reader that has fallen behind.
func (s *Stream) CatchUp(ctx context.Context, pipe *Pipe) {
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slow {
		return
	}
	if pipe != nil {
		s.mu.Unlock()
		pipe.CatchUp(ctx)
		s.mu.Lock()
	}
	end := s.done + int64(len(s.backlog))
	s.slow = !s.await(ctx, func() bool { return s.done >= end })
}

// Pace waits while a slow reader is so far behind that log lines could soon be dropped.
func (s *Stream) Pace(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.await(ctx, func() bool { return len(s.backlog) < paceLimit })
}

// Flush waits until all is written, ctx ends or the reader stalls, and logs what is lost.
func (s *Stream) Flush(ctx context.Context) {
	s.mu.Lock()
	s.await(ctx, func() bool { return len(s.backlog) == 0 && s.notes == 0 })
	lost := s.dropped + len(s.backlog)
	s.dropped = 0
	s.mu.Unlock()
	if lost > 0 {
		s.logLoss(lost)
	}
}

// await waits until ready is true, and returns false if ctx ends or the reader stalls first. The
// caller holds the lock.
func (s *Stream) await(ctx context.Context, ready func() bool) bool {
	for !ready() {
		left := stallAfter - time.Since(s.moved)
		if left <= 0 || ctx.Err() != nil {
			return false
		}
		next := s.progress.Next()
		s.mu.Unlock()
		select {
		case <-next:
		case <-time.After(left):
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	return true
}

// add puts lines in the backlog, or drops them if it has reached the limit.
func (s *Stream) add(lines []byte, limit int) bool {
	if len(s.backlog) >= limit {
		s.drop(len(lines), errTooSlow)
		return false
	}
	if len(s.backlog) == 0 && len(lines) > 0 {
		s.moved = time.Now()
		go s.drain()
	}
	s.backlog = append(s.backlog, lines...)
	return true
}

func (s *Stream) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	for len(s.backlog) > 0 {
		piece := s.backlog[:min(len(s.backlog), atomicBytes)]
		if end := bytes.LastIndexByte(piece, '\n'); end >= 0 {
			piece = piece[:end+1]
		}
		s.moved = time.Now()
		s.mu.Unlock()
		var n int
		n, err = writeAll(s.to, piece)
		s.mu.Lock()
		if err != nil {
			s.drop(len(piece)-n, err)
		}
		s.backlog, s.done = s.backlog[len(piece):], s.done+int64(len(piece))
		s.progress.Fire()
	}
	s.backlog, s.behind, s.slow = nil, false, false
	if lost := s.dropped; lost > 0 && err == nil {
		s.dropped = 0
		s.note(func() { s.logLoss(lost) })
	}
}

// writeAll allows for a descriptor that another process has made non-blocking.
func writeAll(to io.Writer, p []byte) (written int, err error) {
	for {
		n, err := to.Write(p[written:])
		if written += n; !errors.Is(err, syscall.EAGAIN) {
			return written, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// drop counts a loss, and logs the first of a run.
func (s *Stream) drop(size int, cause error) {
	if s.dropped == 0 && size > 0 {
		s.note(func() { s.log().Warn("dropping output; jobs go on", "error", cause) })
	}
	s.dropped += size
}

// note logs from a goroutine, as the lock is held and the caller may be the logger itself.
func (s *Stream) note(log func()) {
	s.notes++
	go func() {
		log()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.notes--
		s.progress.Fire()
	}()
}

func (s *Stream) logLoss(size int) { s.log().Warn("output was dropped", "bytes", size) }
