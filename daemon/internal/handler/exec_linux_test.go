package handler

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/daemon/internal/output"
)

func shell(t *testing.T, script string, to io.Writer) *Exec {
	log := slog.New(slog.DiscardHandler)
	return &Exec{
		Args: []string{"sh", "-c", script}, Dir: t.TempDir(), Env: []string{"PATH=" + os.Getenv("PATH")}, Grace: time.Second,
		Output: output.NewStream(to, func() *slog.Logger { return log }), Shutdown: NewShutdown(t.Context()), Logger: log,
	}
}

func TestACommandMayDoAnythingWithItsStreams(t *testing.T) {
	t.Parallel()
	input := strings.Repeat("x", 300_000)
	// Each of these children ends at its first write after the pipe has closed.
	const escapes = `setsid sh -c 'exec 3<&0; touch out; while printf "$0"; do sleep 0.1; done' `
	for name, c := range map[string]struct{ script, want string }{
		"never read its input":   {"echo hi", "hi\n"},
		"echo its input":         {"cat", input + "\n"},
		"open its input by path": {"wc -c </dev/stdin", "300000\n"},
		"close them all":         {"exec <&- >&- 2>&-; sleep 0.1", ""},
		"write binary":           {`printf '\0\377\r:/\n\1'`, "\x00\xff\r:/\n\x01\n"},
		"leave a child on them":  {"exec 3<&0; sleep 600 <&3 & printf last", "last\n"},
		"let a child escape":     {escapes + `'\n' & until test -e out; do sleep 0.05; done; seq 3`, "123"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var out bytes.Buffer
			e := shell(t, c.script, &out)
			require.NoError(t, e.Run(t.Context(), []byte(input)))
			e.Output.Flush(t.Context())
			got := out.String()
			if strings.Contains(c.script, "setsid") {
				got = strings.ReplaceAll(got, "\n", "")
			}
			require.Equal(t, c.want, got)
		})
	}
}

// trickle is a reader that never stalls, and never catches up.
type trickle struct{ until context.Context }

func (w trickle) Write(p []byte) (int, error) {
	select {
	case <-time.After(time.Second):
	case <-w.until.Done():
	}
	return len(p), nil
}

func TestASlowLogDoesNotTimeACommandOut(t *testing.T) {
	t.Parallel()
	e := shell(t, "head -c 8000000 /dev/zero", trickle{t.Context()})
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
	defer cancel()
	require.NoError(t, e.Run(ctx, nil))
}

func TestACommandThatExitsWellWhenStoppedHasNotSucceeded(t *testing.T) {
	t.Parallel()
	r, w := io.Pipe()
	defer r.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = r.Read(make([]byte, 100))
		cancel()
	}()
	e := shell(t, `trap "exit 0" TERM; echo ready; sleep 600 & wait`, w)
	require.EqualError(t, e.Run(ctx, nil), "the command was stopped")
}
