package output

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
)

// reader keeps what is written, once its hook has let it through.
type reader struct {
	hook func() error
	mu   sync.Mutex
	got  strings.Builder
}

func (r *reader) Write(p []byte) (int, error) {
	if err := r.hook(); err != nil {
		return 0, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.got.Write(p)
}

func (r *reader) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.got.String()
}

// newStream returns a stream that is its own log.
func newStream(hook func() error) (*Stream, *reader) {
	r := &reader{hook: hook}
	var log *slog.Logger
	s := NewStream(r, func() *slog.Logger { return log })
	log = NewLogger(s, slog.LevelInfo, false)
	return s, r
}

func line(i int) []byte { return fmt.Appendf(nil, "%1023d\n", i) }

const manyLines = 2 * logLimit / 1024

func TestAStalledReaderCostsOneWaitAndBoundedMemory(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		s, r := newStream(func() error { <-resume; return nil })
		start := time.Now()
		for i := range manyLines {
			s.forward(t.Context(), line(i))
		}
		_, _ = s.Write([]byte("the log has room\n"))
		require.Equal(t, stallAfter, time.Since(start))

		close(resume)
		synctest.Wait()
		require.Contains(t, r.String(), "the log has room\n")
		require.Contains(t, r.String(), "dropping output")
		require.Contains(t, r.String(), fmt.Sprintf(`"output was dropped" bytes=%d`, manyLines*1024-commandLimit))
	})
}

func TestTheLogNeverWaitsForAReaderThatIsBehind(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		s, r := newStream(func() error { <-resume; return nil })
		start := time.Now()
		for i := range manyLines {
			_, _ = s.Write(line(i))
		}
		require.Equal(t, logWait, time.Since(start))
		s.Flush(t.Context())
		require.Equal(t, stallAfter, time.Since(start))
		close(resume)
		synctest.Wait()
		require.InDelta(t, logLimit, len(r.String()), 1024)
		require.Contains(t, r.String(), "output was dropped")
	})
}

func TestALogLineIsWrittenBeforeACrashCanFollow(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s, r := newStream(func() error { time.Sleep(time.Millisecond); return nil })
		_, _ = s.Write([]byte("last words\n"))
		require.Equal(t, "last words\n", r.String())
	})
}

func TestASlowReaderLosesNothing(t *testing.T) {
	for name, write := range map[string]func(context.Context, *Stream, []byte){
		"of a command": func(ctx context.Context, s *Stream, p []byte) { s.forward(ctx, p) },
		"of the log":   func(ctx context.Context, s *Stream, p []byte) { _, _ = s.Write(p); s.Pace(ctx) },
	} {
		bubble.Test(t, func(t *testing.T) {
			s, r := newStream(func() error { time.Sleep(stallAfter - time.Second); return nil })
			var want bytes.Buffer
			for i := range manyLines {
				write(t.Context(), s, line(i))
				want.Write(line(i))
			}
			s.Flush(t.Context())
			require.True(t, want.String() == r.String(), name)
		})
	}
}

func TestWritingGoesOnAfterAnError(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		errs := []error{syscall.EAGAIN, nil, syscall.ENOSPC}
		s, r := newStream(func() (err error) {
			if len(errs) > 0 {
				err, errs = errs[0], errs[1:]
			}
			return err
		})
		for _, text := range []string{"late\n", "lost\n", "kept\n"} {
			_, _ = s.Write([]byte(text))
			synctest.Wait()
		}
		require.Regexp(t, `^late\n.*dropping output.*\n.*bytes=5\nkept\n$`, r.String())
	})
}

func TestAnEndlessLineIsBrokenBetweenWords(t *testing.T) {
	var got []string
	w := &lineWriter{forward: func(lines []byte) { got = append(got, string(withoutPasswords(lines))) }}
	const words = 4 * maxLine / 1000
	text := []byte(strings.Repeat("db://app:"+strings.Repeat("hunter2", 141)+"@db ", words))
	for ; len(text) > 0; text = text[min(len(text), readBytes):] {
		_, _ = w.Write(text[:min(len(text), readBytes)])
		require.LessOrEqual(t, len(w.partial), maxLine)
	}
	w.end()
	require.Len(t, got, 4)
	require.Equal(t, strings.Repeat("db://app:[redacted]@db ", words), strings.ReplaceAll(strings.Join(got, ""), "\n", ""))
}

func TestTheLoggerHidesPasswordsWhereverTheyAre(t *testing.T) {
	const secret = "postgres://app:hunter2@db/prod"
	parsed, err := url.Parse(secret)
	require.NoError(t, err)
	for _, asJSON := range []bool{false, true} {
		var out bytes.Buffer
		NewLogger(&out, slog.LevelInfo, asJSON).With("with", secret).Info(secret, "error", errors.New(secret), "url", parsed,
			"list", []string{secret}, "bytes", []byte(secret), slog.Group("group", "in", secret), "other", []int{1})
		require.NotContains(t, out.String(), "hunter2")
		require.Equal(t, 7, strings.Count(out.String(), "app:[redacted]@db"))
		if asJSON {
			require.True(t, json.Valid(out.Bytes()))
			require.Contains(t, out.String(), `"other":[1]`)
		}
	}
}
