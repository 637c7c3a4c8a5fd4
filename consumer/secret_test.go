package consumer_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/faulty"
)

var errWithPassword = errors.New("connect postgres://app:hunter2pass@db/prod: refused")

func TestPasswordsReachNoReasonOrLog(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fill(r.mem, 0, 2)
		r.do = func(_ context.Context, n int) error {
			if n == 0 {
				panic(errWithPassword)
			}
			return errWithPassword
		}
		r.drain(consumer.Options{FailedJob: behavior.DeadLetter()})
		require.Len(r, r.dead(), 2)
		for _, letter := range r.dead() {
			require.Contains(r, letter.Reason, "postgres://app:[redacted]@db/prod")
		}

		r.failing(faulty.Receive, errWithPassword, always)
		c := r.consumer(consumer.Options{})
		r.start(c)
		require.ErrorIs(r, c.Health(), errWithPassword)
		require.NotContains(r, c.Health().Error()+r.logged(), "hunter2pass")
	})
}
