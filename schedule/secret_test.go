package schedule_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/internal/faulty"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/schedule"
)

func TestAPasswordReachesNeitherHealthNorTheLog(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := &faulty.State{Around: func(context.Context, faulty.Call, func()) error {
			return errors.New("dial redis://app:hunter2pass@cache/0: refused")
		}}
		var log strings.Builder
		s, err := schedule.New(&faulty.Queue{Queue: memory.New()}, []schedule.Schedule{every("s", time.Hour)},
			&schedule.Options{State: store, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		require.NoError(t, s.Run(ctx))
		assert.ErrorContains(t, s.Health(), "redis://app:[redacted]@cache/0")
		assert.Contains(t, log.String(), "redis://app:[redacted]@cache/0")
	})
}
