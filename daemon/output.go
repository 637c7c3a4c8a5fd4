package daemon

import (
	"context"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/daemon/internal/output"
	"github.com/millrace/millrace/job"
)

// lastWords is how long a stream may take to be written once the worker must stop at once.
const lastWords = time.Second

// ownOutput puts streams before standard output and standard error, so that no job depends on
// their readers. The exit waits for a slow reader, until abort ends.
func (a *app) ownOutput(abort context.Context) error {
	stdout, stderr := describe(a.stdout), describe(a.stderr)
	a.logs = a.newStream(abort, a.stderr, "stderr")
	a.jobOutput = a.logs // two streams to one place could break each other's lines
	if !os.SameFile(stdout, stderr) {
		a.jobOutput = a.newStream(abort, a.stdout, "stdout")
	}
	a.stderr = a.logs
	a.log = output.NewLogger(a.stderr, a.config.LogLevel, a.config.LogJSON)
	slog.SetDefault(a.log) // jobs in Go log as the worker does

	if a.stdout != os.Stdout || stdout == nil || stdout.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
		return nil
	}
	// What jobs in Go print could block on such a reader, or fail when it goes.
	waiting, cancel := delayed(context.Background(), abort, lastWords)
	a.atExit(cancel)
	pipe, err := a.jobOutput.Pipe(waiting, io.Discard)
	if err != nil {
		return err
	}
	original := os.Stdout
	os.Stdout = pipe.File
	a.atExit(func() {
		os.Stdout = original
		pipe.Close()
	})
	return nil
}

func (a *app) newStream(abort context.Context, to io.Writer, name string) *output.Stream {
	stream := output.NewStream(to, func() *slog.Logger { return a.log.With("stream", name) })
	a.atExit(func() {
		ctx, cancel := delayed(context.Background(), abort, lastWords)
		defer cancel()
		stream.Flush(ctx)
	})
	return stream
}

// describe returns nil unless w is an open file.
func describe(w io.Writer) (info fs.FileInfo) {
	if file, ok := w.(*os.File); ok {
		info, _ = file.Stat()
	}
	return info
}

// paceByLog is middleware that slows the worker to the pace of a log that is read slowly. The
// consumer logs under its lock, where nothing may wait.
func (a *app) paceByLog(next consumer.Handler) consumer.Handler {
	return func(ctx context.Context, j job.Job) error {
		err := next(ctx, j)
		a.logs.Pace(ctx)
		return err
	}
}
