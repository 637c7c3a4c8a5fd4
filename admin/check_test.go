package admin_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/admin"
	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/internal/faulty"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
)

type checked struct{ *memory.Queue }

func (checked) Check(context.Context) ([]string, error) { return []string{"raise the retention"}, nil }

func TestCheckAsksTheDriverOrElseCounts(t *testing.T) {
	warnings, err := admin.New(millrace.With(checked{memory.New()}, nil)).Check(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"raise the retention"}, warnings)

	bubble.Test(t, func(t *testing.T) {
		_, err := admin.New(&slowCounts{err: queue.ErrNoQueue}).Check(t.Context())
		require.ErrorIs(t, err, queue.ErrNoQueue)
	})
}

type undeletable struct{ payload.Store }

func (undeletable) Delete(context.Context, string) error {
	return queue.Permanent(errors.New("denied"))
}

func TestCheckStore(t *testing.T) {
	require.NoError(t, admin.CheckStore(t.Context(), &payload.Options{Store: openStore(t), OffloadIf: payload.Over(1 << 20)}))
	require.ErrorContains(t, admin.CheckStore(t.Context(), &payload.Options{Store: undeletable{openStore(t)}}), "denied")
	require.ErrorContains(t, admin.CheckStore(t.Context(), nil), "needs a payload Store")
}

func TestTheProbeUsesTheQueuesSettings(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		a := admin.New(storing(t, newCloud()))
		var steps []string
		require.NoError(t, a.Probe(t.Context(), func(step string, _ error) { steps = append(steps, step) }))
		require.Equal(t, []string{"send", "receive and acknowledge", "renewal", "retry", "delay", "dead letter", "redrive", "compare-and-swap"}, steps)
		require.NoError(t, a.Probe(t.Context(), nil), "it leaves the queue empty")
	})
}

func TestTheProbeReturnsTheFirstFailure(t *testing.T) {
	q := newCloud()
	q.Around = func(context.Context, faulty.Call, func()) error { return queue.Permanent(errors.New("denied")) }
	require.EqualError(t, admin.New(q).Probe(t.Context(), nil), "send: denied")
}

type uncounted struct{ *memory.Queue }

func (uncounted) Counts(context.Context) (queue.Counts, error) { return queue.Counts{}, nil }

func TestTheProbeRefusesAQueueThatMayHoldJobs(t *testing.T) {
	for state, fill := range map[string]func(queue.Queue){
		"ready":   func(q queue.Queue) { enqueue(t, q) },
		"delayed": func(q queue.Queue) { enqueue(t, q, producer.Delay(time.Hour)) },
		"running": func(q queue.Queue) { enqueue(t, q); receive(t, q) },
		"dead":    func(q queue.Queue) { enqueue(t, q); deadLetter(t, q, queue.Cause{}) },
	} {
		q := newCloud()
		fill(q)
		require.ErrorContains(t, admin.New(q).Probe(t.Context(), nil), "holds jobs", state)
		require.Len(t, q.Batches(faulty.Send), 1, state)
	}
	require.ErrorContains(t, admin.New(uncounted{memory.New()}).Probe(t.Context(), nil), "cannot be counted")
}
