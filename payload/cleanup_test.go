package payload_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/internal/faulty"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/strategy"
)

func failing(context.Context, Blob) error { return errors.New("no luck") }

func TestWhichPayloadsAreDeleted(t *testing.T) {
	shared := func(d *queue.Delivery) { d.Shared = true }
	crashed := func(d *queue.Delivery) { d.LostLeases = 1 }
	for name, c := range map[string]struct {
		cleanup payload.Cleanup
		deliver func(*queue.Delivery)
		work    func(context.Context, Blob) error
		rule    behavior.Behavior
		expires bool
		kept    int
	}{
		"success":                       {},
		"success after a crash":         {deliver: crashed},
		"deleted by rule":               {work: failing, rule: behavior.Delete()},
		"expired":                       {expires: true},
		"shared, as the only reader":    {deliver: shared, cleanup: payload.DeleteAlways},
		"shared":                        {deliver: shared, kept: 1},
		"never":                         {cleanup: payload.DeleteNever, kept: 1},
		"waiting for a retry":           {work: failing, kept: 1},
		"dead letter":                   {work: failing, rule: behavior.DeadLetter(), kept: 1},
		"deleted by rule after a crash": {deliver: crashed, work: failing, rule: behavior.Delete(), kept: 1},
		"expired after a crash":         {deliver: crashed, expires: true, kept: 1},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.payloads.Cleanup, r.queue.Deliver, r.work = c.cleanup, c.deliver, c.work
				r.enqueue(noise(2*limit), producer.TTL(time.Hour))
				if c.expires {
					time.Sleep(2 * time.Hour)
				}
				r.drain(consumer.Options{FailedJob: c.rule})
				require.Equal(t, c.expires, len(r.runs()) == 0)
				require.Len(t, r.store.keys(), c.kept)
			})
		})
	}
}

func TestAPayloadServesRetriesAndARedrive(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t)
		text := noise(2 * limit)
		r.enqueue(text)
		r.work = failing
		r.drain(consumer.Options{FailedJob: behavior.RequeueUntil(2, behavior.ActionDeadLetter, strategy.None())})
		moved, err := queue.Redrive(t.Context(), r.memory, queue.DeadFilter{})
		require.NoError(t, err)
		require.Equal(t, 1, moved)
		r.work = nil
		r.drain(consumer.Options{})
		require.Equal(t, []string{text, text, text}, r.runs())
		require.Empty(t, r.store.keys())
	})
}

func TestAPayloadStaysUntilTheAcknowledgementIsConfirmed(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.enqueue(noise(2 * limit))
		refusals := 3
		r.queue.Around = func(_ context.Context, call faulty.Call, act func()) error {
			if call == faulty.Settle {
				time.Sleep(time.Second)
				assert.Len(t, r.store.keys(), 1)
				if refusals--; refusals >= 0 {
					return errDown
				}
			}
			act()
			return nil
		}
		r.drain(consumer.Options{})
		require.Equal(t, -1, refusals)
		require.Empty(t, r.store.keys())
	})
}

// unfenced is SQS, which confirms the delete of a message that someone else has by now.
type unfenced struct{ queue.Queue }

func (unfenced) Settle(_ context.Context, settlements []queue.Settlement) []error {
	return make([]error, len(settlements))
}

func TestAStaleAcknowledgementKeepsThePayload(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.enqueue(noise(2 * limit))
		r.queue.Queue = unfenced{r.memory}
		r.queue.Around = func(_ context.Context, call faulty.Call, act func()) error {
			if call == faulty.Extend {
				return errDown
			}
			act()
			return nil
		}
		r.work = func(context.Context, Blob) error { time.Sleep(time.Minute); return nil }
		r.drain(consumer.Options{MaxJobs: 1})
		require.Len(t, r.queue.Batches(faulty.Settle), 1)

		r.queue.Queue, r.work = r.memory, nil
		r.drain(consumer.Options{})
		require.Len(t, r.runs(), 2)
		require.Empty(t, r.store.keys())
	})
}

func TestSlowDeletesAreBoundedAndFinishBeforeDrainReturns(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t)
		for range 100 {
			r.enqueue(noise(2 * limit))
		}
		var deletes gauge
		r.store.around = func(_ context.Context, call string, act func()) error {
			if call == "Delete" {
				deletes.hold(10 * time.Second)
			}
			act()
			return nil
		}
		r.drain(consumer.Options{Concurrency: 4})
		require.Empty(t, r.store.keys())
		require.Greater(t, deletes.peak, 4, "jobs go on while payloads are deleted")
		require.LessOrEqual(t, deletes.peak, 3*4)
	})
}

func TestADeleteThatHangsIsLoggedAndDoesNotHoldUpStop(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.enqueue(noise(2 * limit))
		r.store.around = func(ctx context.Context, call string, act func()) error {
			if call == "Delete" {
				<-ctx.Done()
				return ctx.Err()
			}
			act()
			return nil
		}
		worker, stop := r.start(consumer.Options{})
		synctest.Wait()
		began := time.Now()
		worker.Stop()
		stop()
		require.LessOrEqual(t, time.Since(began), 5*time.Second)
		require.Len(t, r.runs(), 1)
		require.Empty(t, r.waiting())
		require.Contains(t, r.logs.String(), `a payload may stay in the store" error="deleting the payload`)
	})
}
