package consumer_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/faulty"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
)

// distant returns a queue of so many jobs, numbered from first, whose calls take as long as lag says.
func (r *rig) distant(first, count int, lag func(faulty.Call) time.Duration) *faulty.Queue {
	q := memory.New()
	r.fill(q, first, count)
	return &faulty.Queue{Queue: q, Around: func(ctx context.Context, call faulty.Call, act func()) error {
		err := sleep(ctx, lag(call))
		if err == nil {
			act()
		}
		return err
	}}
}

func lagOf(d time.Duration) func(faulty.Call) time.Duration {
	return func(faulty.Call) time.Duration { return d }
}

func likeSQS(l *queue.Limits) { l.ReceiveBatch, l.SettleBatch, l.Receivers, l.Calls = 10, 10, 32, 32 }

// runsBelow counts the runs so far whose number is below n.
func (r *rig) runsBelow(n int) (count int) {
	for _, run := range r.runs() {
		if run.n < n {
			count++
		}
	}
	return count
}

func TestQueueNeverWaitsForAnotherOfItsPriority(t *testing.T) {
	const backlog = 8000
	hangs := func(kind faulty.Call) func(faulty.Call) time.Duration {
		return func(call faulty.Call) time.Duration { return map[faulty.Call]time.Duration{kind: time.Hour}[call] }
	}
	troubles := map[string]func(faulty.Call) time.Duration{
		"receives hang": hangs(faulty.Receive), "settlements hang": hangs(faulty.Settle), "all calls are slow": lagOf(300 * time.Millisecond),
	}
	// healthyRuns counts what a queue with 10 ms calls runs in two seconds, beside a troubled one or alone.
	healthyRuns := func(t *testing.T, slots int, took time.Duration, limit func(*queue.Limits), trouble func(faulty.Call) time.Duration) (count int) {
		withRig(t, func(r *rig) {
			healthy := r.distant(0, backlog, lagOf(10*time.Millisecond))
			healthy.Limit = limit
			sources := []consumer.Source{{Queue: healthy}}
			if trouble != nil {
				troubled := r.distant(backlog, 1000, trouble)
				troubled.Limit = limit
				sources = []consumer.Source{{Queue: troubled}, {Queue: healthy}}
			}
			r.takes(took)
			r.start(r.consumer(consumer.Options{Concurrency: slots}, sources...))
			pass(2 * time.Second)
			count = r.runsBelow(backlog)
		})
		return count
	}
	for kind, limit := range map[string]func(*queue.Limits){"one receiver": nil, "many receivers": likeSQS} {
		for _, slots := range []int{1, 32} {
			for _, took := range []time.Duration{0, 5 * time.Millisecond} {
				alone := healthyRuns(t, slots, took, limit, nil)
				for name, trouble := range troubles {
					t.Run(fmt.Sprintf("%s, %s, %d slots, jobs of %s", name, kind, slots, took), func(t *testing.T) {
						require.Greater(t, healthyRuns(t, slots, took, limit, trouble), alone*3/4)
					})
				}
			}
		}
	}
}

func TestWeightsHoldWhenReceivesTakeTime(t *testing.T) {
	for _, c := range []struct{ heavyLag, lightLag, took time.Duration }{
		{10 * time.Millisecond, 10 * time.Millisecond, 0},
		{10 * time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond},
		{15 * time.Millisecond, 10 * time.Millisecond, 5 * time.Millisecond},
		{300 * time.Millisecond, 0, 10 * time.Second},
	} {
		withRig(t, func(r *rig) {
			heavy, light := r.distant(0, 2000, lagOf(c.heavyLag)), r.distant(2000, 2000, lagOf(c.lightLag))
			heavy.Limit, light.Limit = likeSQS, likeSQS
			r.takes(c.took)
			sources := []consumer.Source{{Queue: heavy, Weight: 3}, {Queue: light}}
			require.NoError(r, r.consumer(consumer.Options{MaxJobs: 2000}, sources...).Run(r.Context()))
			require.InDelta(r, 1500, r.runsBelow(2000), 50, "%+v", c)
		})
	}
}

func TestQueueThatRecoversHasNoTurnsSavedUp(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fill(r.mem, 0, 4000)
		slow := r.distant(4000, 4000, func(faulty.Call) time.Duration {
			return map[bool]time.Duration{true: 5 * time.Second}[r.now() < 10*time.Second]
		})
		r.takes(10 * time.Millisecond)
		r.start(r.consumer(consumer.Options{Concurrency: 2}, consumer.Source{Queue: slow}, consumer.Source{Queue: r.mem}))
		pass(11 * time.Second)
		before := r.runsBelow(4000)
		pass(time.Second)
		require.InDelta(r, 100, r.runsBelow(4000)-before, 10)
	})
}
