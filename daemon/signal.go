package daemon

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
)

var errInterrupted = errors.New("interrupted")

// onSignals returns two contexts, which end at the first SIGINT or SIGTERM and at the second.
// A third signal kills the program.
func onSignals(ctx context.Context) (first, second context.Context, release func()) {
	second, endSecond := context.WithCancel(ctx)
	first, endFirst := context.WithCancelCause(second)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		for _, end := range []func(){func() { endFirst(errInterrupted) }, endSecond} {
			select {
			case <-signals:
				end()
			case <-second.Done():
			}
		}
	}()
	return first, second, endSecond
}

// ignoreHangUps keeps the program alive when its terminal closes, or someone expects a reload. It
// catches the signal, because commands would inherit the ignoring.
func ignoreHangUps(ctx context.Context, log *slog.Logger) {
	if signal.Ignored(syscall.SIGHUP) {
		return // under nohup, which is meant for commands too
	}
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	go func() {
		for {
			select {
			case <-hangUps:
				log.Info("ignoring SIGHUP; restart the worker to change its config")
			case <-ctx.Done():
				return
			}
		}
	}()
}
