package probe_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/internal/core/probe"
	"github.com/millrace/millrace/internal/faulty"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// failures returns the text of each step's error, on a memory queue with the fault.
func failures(t *testing.T, fault *faulty.Queue) map[probe.Step]string {
	failed := map[probe.Step]string{}
	bubble.Test(t, func(t *testing.T) {
		q := memory.New()
		fault.Queue = q
		steps := 0
		for step, err := range probe.Queue(t.Context(), fault, q) {
			if steps++; err != nil {
				failed[step] = err.Error()
			}
		}
		require.Equal(t, 7, steps)
	})
	return failed
}

func answering(kind faulty.Call, err error) func(context.Context, faulty.Call, func()) error {
	return func(_ context.Context, call faulty.Call, act func()) error {
		if call == kind {
			return err
		}
		act()
		return nil
	}
}

func TestAWorkingQueuePassesEveryStep(t *testing.T) { require.Empty(t, failures(t, &faulty.Queue{})) }

func TestEachFaultIsNamedAtItsStep(t *testing.T) {
	denied, down := queue.Permanent(errors.New("denied")), errors.New("down")
	afterRun := func(step probe.Step, text string) map[probe.Step]string {
		failed := map[probe.Step]string{}
		for _, s := range []probe.Step{probe.Run, probe.Renewal, probe.Retry, probe.Delay, probe.DeadLetter, probe.Redrive} {
			failed[s] = "skipped"
		}
		failed[step] = text
		return failed
	}
	require.Equal(t, afterRun(probe.Send, "denied"), failures(t, &faulty.Queue{Around: answering(faulty.Send, denied)}))
	require.Equal(t, afterRun(probe.Run, "down"), failures(t, &faulty.Queue{Around: answering(faulty.Receive, down)}))
	require.Equal(t, afterRun(probe.Run, "denied"), failures(t, &faulty.Queue{Around: answering(faulty.Settle, denied)}))
	require.Equal(t, map[probe.Step]string{probe.Renewal: "denied"}, failures(t, &faulty.Queue{Around: answering(faulty.Extend, denied)}))

	forgetful := &faulty.Queue{Deliver: func(d *queue.Delivery) { d.Failures = 0 }}
	require.Equal(t, map[probe.Step]string{probe.Retry: "attempt 2 ran as attempt 1"}, failures(t, forgetful))
}

// unrenewed says that it has renewed a lease, and has not.
type unrenewed struct{ *memory.Queue }

func (unrenewed) Extend(_ context.Context, deliveries []*queue.Delivery) []error {
	return make([]error, len(deliveries))
}

func TestARenewalThatHidesNothingIsFound(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := unrenewed{memory.New()}
		for step, err := range probe.Queue(t.Context(), q, q) {
			if step == probe.Renewal {
				require.EqualError(t, err, "the job was delivered again while it was leased")
			} else {
				require.NoError(t, err, step)
			}
		}
	})
}

// unconditional is a store that ignores versions.
type unconditional struct{ state.Store }

func (u unconditional) Swap(ctx context.Context, key, _ string, value []byte) (string, error) {
	entry, _ := u.Get(ctx, key)
	return u.Store.Swap(ctx, key, entry.Version, value)
}

func TestStateIsTriedAndLeftAsItWas(t *testing.T) {
	store := memory.New().State()
	require.NoError(t, probe.State(t.Context(), store))
	require.Contains(t, fmt.Sprint(probe.State(t.Context(), unconditional{store})), "it was allowed")
	for key := range store.Keys(t.Context(), "") {
		t.Errorf("%s was left", key)
	}
}
