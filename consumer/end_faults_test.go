package consumer_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/faulty"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/payload/file"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
)

func storesAll(r *rig) *millrace.Options {
	store, err := file.Open(r.TempDir())
	require.NoError(r, err)
	return &millrace.Options{Payloads: &payload.Options{Store: store, OffloadIf: payload.Always()}, State: memory.New().State()}
}

func TestAJobThatIsReleasedAtShutdownKeepsItsPayloadAndKey(t *testing.T) {
	for _, slow := range []string{"the job", "OnEnd"} {
		t.Run(slow, func(t *testing.T) {
			withRig(t, func(r *rig) {
				q, key := millrace.With(&faulty.Queue{Queue: r.q}, storesAll(r)), producer.Unique{Key: "k"}
				r.q.Around = func(_ context.Context, call faulty.Call, act func()) error {
					if call == faulty.Settle {
						time.Sleep(time.Second)
					}
					act()
					return nil
				}
				// The job is released after 3 s, and succeeds while that call is out.
				lag := func() error { time.Sleep(3500 * time.Millisecond); return nil }
				options := consumer.Options{DrainTimeout: time.Second}
				if slow == "OnEnd" {
					options.OnEnd = (&endings{answer: lag}).onEnd
				} else {
					r.do = func(context.Context, int) error { return lag() }
				}
				_, _, err := producer.New(q, nil).EnqueueUnique(r.Context(), key, Work{})
				require.NoError(r, err)
				r.start(r.consumer(options, consumer.Source{Queue: q}))()
				require.Equal(r, counts{ready: 1}, r.counts())

				_, duplicate, err := producer.New(q, nil).EnqueueUnique(r.Context(), key, Work{})
				require.NoError(r, err)
				require.NoError(r, r.consumer(consumer.Options{}, consumer.Source{Queue: q}).Drain(r.Context()))
				require.Empty(r, r.dead(), "its payload is still there")
				require.True(r, duplicate, "its key is still held")
				require.Len(r, r.runs(), 2)
			})
		})
	}
}

func TestAJobEndsIfOnEndEndsItsGoroutine(t *testing.T) {
	withRig(t, func(r *rig) {
		r.enqueue(Work{})
		r.drain(consumer.Options{OnEnd: func(context.Context, consumer.Ending) error { runtime.Goexit(); return nil }})
		require.Equal(r, counts{}, r.counts())
		require.Contains(r, r.logged(), "the job ends all the same")
	})
}

func TestAJobThatKillsItsWorkerIsNotDecodedWhenItExpires(t *testing.T) {
	withRig(t, func(r *rig) {
		m := queue.Message{Body: []byte(`{"Job":"Work"}`), Expires: time.Unix(1, 0), History: queue.History{LostLeases: 10}}
		require.NoError(r, r.mem.Send(r.Context(), []queue.Message{m})[0].Err)
		var e endings
		r.drain(consumer.Options{OnEnd: e.onEnd})
		require.Len(r, e.heard, 1)
		require.Equal(r, queue.Expired, e.heard[0].Status)
		require.Empty(r, e.heard[0].Name)
	})
}

func TestOnEndIsLeftOutForAJobOnWhichItKeepsKillingTheWorker(t *testing.T) {
	withRig(t, func(r *rig) {
		r.sendRaw(`{"Job":"Work"}`, queue.History{LostLeases: 19})
		r.sendRaw(`{"Job":"Other"}`, queue.History{LostLeases: 20})
		var e endings
		r.drain(consumer.Options{OnEnd: e.onEnd})
		require.Equal(r, counts{dead: 2}, r.counts())
		require.Len(r, e.heard, 1)
		require.Equal(r, "Work", e.heard[0].Name)
		require.Contains(r, r.logged(), "without OnEnd")
	})
}

func TestAFollowUpOnAnotherQueueHasNoSettingOfItsParentsQueue(t *testing.T) {
	withRig(t, func(r *rig) {
		q, other := millrace.With(r.q, storesAll(r)), memory.New()
		r.do = func(ctx context.Context, _ int) error { return consumer.FollowUp{Queue: other}.Then(ctx, Other{}) }
		r.fill(q, 0, 1)
		require.NoError(r, r.consumer(consumer.Options{}, consumer.Source{Queue: q}).Drain(r.Context()))
		r.returns(nil)
		require.NoError(r, r.consumer(consumer.Options{}, consumer.Source{Queue: other}).Drain(r.Context()))
		require.Len(r, r.runs(), 2)
	})
}

func TestADriversOwnDeadLetterFreesItsKeyThoughOnEndKeepsFailing(t *testing.T) {
	withRig(t, func(r *rig) {
		q, key := millrace.With(impatient{r.q}, storesAll(r)), producer.Unique{Key: "k"}
		_, _, err := producer.New(q, nil).EnqueueUnique(r.Context(), key, Work{})
		require.NoError(r, err)
		r.returns(errBoom)
		e := endings{answer: func() error { return errDown }}
		stop := r.start(r.consumer(consumer.Options{OnEnd: e.onEnd}, consumer.Source{Queue: q}))
		pass(5 * time.Minute)
		stop()
		require.NotEmpty(r, e.heard)
		_, duplicate, err := producer.New(q, nil).EnqueueUnique(r.Context(), key, Work{})
		require.NoError(r, err)
		require.False(r, duplicate)
	})
}
