package consumer_test

import (
	"context"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/strategy"
)

func TestDefaultOutcomes(t *testing.T) {
	withRig(t, func(r *rig) {
		r.sendRaw(`{"Job":"Work","Properties":{"N":1.5}}`, queue.History{})
		r.sendRaw(`{"Job":"Nobody"}`, queue.History{})
		r.enqueue(Work{})
		r.returns(errBoom)
		c := r.consumer(consumer.Options{})
		r.start(c)
		pass(48 * time.Hour)

		dead := r.dead()
		require.Len(r, dead, 3)
		require.Equal(r, queue.BadMessage, dead[0].Class)
		require.Equal(r, r.began, dead[0].Time)
		require.Contains(r, dead[0].Reason, "N")
		require.Equal(r, queue.Cause{Job: "Work", Class: queue.FailedJob, Reason: "boom"}, dead[1].Cause)
		require.Equal(r, 10, dead[1].Failures)
		require.Len(r, r.runs(), 10)
		require.Equal(r, queue.UnknownJob, dead[2].Class)
		require.Equal(r, "Nobody", dead[2].Job)
		require.InDelta(r, 24, dead[2].Time.Sub(r.began).Hours(), 6)

		snapshot := c.Stats().Snapshot()
		require.Equal(r, [3]int64{1, 3, 10}, [3]int64{snapshot.BadMessages, snapshot.DeadLettered, snapshot.Jobs["Work"].Failed})
		require.Len(r, snapshot.Jobs, 1, "a message must not add a job type")
	})
}

func TestEveryBehaviorForEveryClass(t *testing.T) {
	minute := strategy.Simple(1, time.Minute)
	rules := map[string]struct {
		rule       behavior.Behavior
		deliveries int
		left       counts
	}{
		"requeue":             {behavior.Requeue(minute), 61, counts{delayed: 1}},
		"requeue then delete": {behavior.RequeueUntil(3, behavior.ActionDelete, minute), 3, counts{}},
		"requeue then bury":   {behavior.RequeueUntil(4, behavior.ActionDeadLetter, minute), 4, counts{dead: 1}},
		"delete":              {behavior.Delete(), 1, counts{}},
		"dead-letter":         {behavior.DeadLetter(), 1, counts{dead: 1}},
		"no decision":         {behavior.Func(func(behavior.Case) behavior.Decision { return behavior.Decision{} }), 1, counts{dead: 1}},
		"panic":               {behavior.Func(func(behavior.Case) behavior.Decision { panic("oops") }), 1, counts{dead: 1}},
	}
	classes := map[string]func(behavior.Behavior) consumer.Options{
		"junk":             func(b behavior.Behavior) consumer.Options { return consumer.Options{BadMessage: b} },
		`{"Job":"Nobody"}`: func(b behavior.Behavior) consumer.Options { return consumer.Options{UnknownJob: b} },
		`{"Job":"Work"}`:   func(b behavior.Behavior) consumer.Options { return consumer.Options{FailedJob: b} },
		`{"Job":"Other"}`: func(b behavior.Behavior) consumer.Options {
			return consumer.Options{FailedJob: behavior.Delete(), Jobs: map[string]consumer.JobOptions{"Other": {FailedJob: b}}}
		},
	}
	values := map[string]job.Job{"Nobody": job.Descriptor{}, "Work": Work{}, "Other": Other{}}
	for name, want := range rules {
		for body, options := range classes {
			t.Run(name+" "+body, func(t *testing.T) {
				withRig(t, func(r *rig) {
					r.sendRaw(body, queue.History{})
					r.returns(errBoom)
					var cases []behavior.Case
					stop := r.start(r.consumer(options(behavior.Func(func(c behavior.Case) behavior.Decision {
						cases = append(cases, c)
						return want.rule.Decide(c)
					}))))
					pass(time.Hour + time.Second)
					stop()
					require.Len(r, cases, want.deliveries)
					for i, c := range cases {
						require.Equal(r, i+1, c.Count)
						require.Equal(r, body, string(c.Body))
						require.Error(r, c.Err)
						require.IsType(r, values[c.Job], c.Value)
					}
					require.Equal(r, want.left, r.counts())
				})
			})
		}
	}
}

func TestRequeueWithoutDelayOrEndDoesNotSpin(t *testing.T) {
	withRig(t, func(r *rig) {
		r.enqueue(Work{})
		r.returns(errBoom)
		r.drain(consumer.Options{FailedJob: behavior.Requeue(strategy.None())})
		require.Len(r, r.runs(), 100)
		require.Equal(r, counts{delayed: 1}, r.counts())
	})
}

func TestAnswers(t *testing.T) {
	withRig(t, func(r *rig) {
		answers := []error{
			job.Snooze(time.Minute), job.Snooze(time.Minute),
			fmt.Errorf("wrapped: %w", job.RetryAfter(time.Hour, errBoom)),
			job.NoRetry(errBoom),
		}
		r.enqueue(Work{})
		r.do = func(context.Context, int) error { return answers[len(r.runs())-1] }
		r.start(r.consumer(consumer.Options{}))
		pass(24 * time.Hour)
		require.Equal(r, []time.Duration{0, time.Minute, 2 * time.Minute, 62 * time.Minute}, r.times())
		require.Equal(r, 2, r.dead()[0].Failures)
	})
}

func TestRetryAfterKeepsTheThreshold(t *testing.T) {
	withRig(t, func(r *rig) {
		r.enqueue(Work{})
		r.returns(job.RetryAfter(time.Second, errBoom))
		r.start(r.consumer(consumer.Options{}))
		pass(time.Minute)
		require.Len(r, r.runs(), 10)
		require.Equal(r, counts{dead: 1}, r.counts())
	})
}

func TestWaitingRetryHoldsNoSlot(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fill(r.mem, 0, 2)
		r.returns(errBoom)
		r.drain(consumer.Options{Concurrency: 1, FailedJob: behavior.Requeue(strategy.Simple(1, time.Hour))})
		require.Equal(r, []time.Duration{0, 0}, r.times())
	})
}

func TestEveryWayToFailIsAFailure(t *testing.T) {
	for reason, do := range map[string]func(context.Context, int) error{
		"panic: oops":          func(context.Context, int) error { panic("oops") },
		"ended its goroutine":  func(context.Context, int) error { runtime.Goexit(); return nil },
		"timed out after 1m0s": func(ctx context.Context, _ int) error { return sleep(ctx, time.Hour) },
		"nil pointer":          func(context.Context, int) error { return (*fs.PathError)(nil) },
		"context canceled":     func(context.Context, int) error { return context.Canceled },
		"éé":                   func(context.Context, int) error { return fmt.Errorf("\xff%s", strings.Repeat("é", 1<<20)) },
	} {
		withRig(t, func(r *rig) {
			r.fill(r.mem, 0, 3)
			r.do = do
			c := r.drain(consumer.Options{Concurrency: 1, Timeout: time.Minute, FailedJob: behavior.DeadLetter()})
			require.Len(r, r.dead(), 3, reason)
			for _, d := range r.dead() {
				require.Contains(r, d.Reason, reason)
				require.True(r, utf8.ValidString(d.Reason))
				require.LessOrEqual(r, len(d.Reason), 4096)
			}
			require.EqualValues(r, 3, c.Stats().Snapshot().Jobs["Work"].Failed)
		})
	}
}

func TestJobThatIgnoresItsTimeoutKeepsItsSlot(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fill(r.mem, 0, 2)
		r.do = func(context.Context, int) error { time.Sleep(time.Hour); return nil }
		c := r.consumer(consumer.Options{Concurrency: 1, Jobs: map[string]consumer.JobOptions{"Work": {Timeout: time.Second}}})
		r.start(c)
		pass(time.Minute)
		require.Len(r, c.Running(), 1)
		require.True(r, c.Running()[0].Overdue)
		require.Contains(r, r.logged(), "still running after its timeout")
		pass(3 * time.Hour)
		require.Equal(r, []time.Duration{0, time.Hour}, r.times())
		require.Equal(r, counts{}, r.counts())
	})
}

func TestTTLEndsRetries(t *testing.T) {
	withRig(t, func(r *rig) {
		r.enqueue(Work{}, producer.Delay(time.Hour), producer.TTL(90*time.Second))
		r.returns(job.RetryAfter(time.Minute, errBoom))
		c := r.consumer(consumer.Options{})
		r.start(c)
		pass(2 * time.Hour)
		require.Equal(r, []time.Duration{time.Hour, 61 * time.Minute}, r.times())
		require.Equal(r, counts{}, r.counts())
		require.EqualValues(r, 1, c.Stats().Snapshot().Expired)
	})
}

func TestOversizedJobIsABadMessage(t *testing.T) {
	withRig(t, func(r *rig) {
		r.enqueue(Work{Pad: strings.Repeat("x", 2000)})
		r.drain(consumer.Options{MaxJobBytes: 1000})
		require.Empty(r, r.runs())
		require.Equal(r, queue.BadMessage, r.dead()[0].Class)
	})
}

func TestInPlaceMessageCountsDeliveries(t *testing.T) {
	withRig(t, func(r *rig) {
		deliveries := 0
		r.q.Deliver = func(d *queue.Delivery) {
			d.History, d.InPlace, d.Uncounted = queue.History{}, true, deliveries
			deliveries++
		}
		r.enqueue(Work{})
		r.returns(errBoom)
		r.drain(consumer.Options{FailedJob: behavior.RequeueUntil(15, behavior.ActionDeadLetter, strategy.None())})
		require.Len(r, r.runs(), 15)
		require.Equal(r, queue.FailedJob, r.dead()[0].Class)

		deliveries = 100
		r.enqueue(Work{})
		r.drain(consumer.Options{})
		require.Len(r, r.runs(), 15)
		require.Equal(r, queue.LostLeases, r.dead()[1].Class)
	})
}

func TestSuspectsRunAloneAndHoldNobodyElse(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fill(r.mem, 0, 3)
		for n := range 4 {
			r.sendRaw(fmt.Sprintf(`{"Job":"Other","Properties":{"N":%d}}`, 100+n), queue.History{LostLeases: 3})
		}
		r.fill(r.mem, 3, 40)
		var leased []int
		r.do = func(_ context.Context, n int) error {
			if n >= 100 {
				leased = append(leased, r.counts().running)
			}
			time.Sleep(time.Second)
			return nil
		}
		r.drain(consumer.Options{Concurrency: 10})
		require.Len(r, r.runs(), 47)
		require.Equal(r, []int{1, 1, 1, 1}, leased, "a crash would have cost another job a lease")
		require.Equal(r, 10, r.mostAtOnce())
	})
}

func TestMiddlewareWrapsInOrder(t *testing.T) {
	withRig(t, func(r *rig) {
		var order []string
		note := func(name string) consumer.Middleware {
			return func(next consumer.Handler) consumer.Handler {
				return func(ctx context.Context, j job.Job) error {
					order = append(order, name+" "+job.Name(j))
					return fmt.Errorf("%s: %w", name, next(ctx, j))
				}
			}
		}
		r.enqueue(Work{})
		r.returns(job.NoRetry(errBoom))
		r.drain(consumer.Options{Middleware: []consumer.Middleware{note("outer"), note("inner")}})
		require.Equal(r, []string{"outer Work", "inner Work"}, order)
		require.Contains(r, r.dead()[0].Reason, "outer: inner: ")
	})
}

func TestSuspectBehindLongJobsNeitherIdlesTheWorkerNorStarves(t *testing.T) {
	withRig(t, func(r *rig) {
		r.do = func(ctx context.Context, n int) error {
			if n < 0 {
				return nil
			}
			return sleep(ctx, 20*time.Minute+time.Duration(n)*time.Second)
		}
		r.fill(r.mem, 0, 1)
		r.start(r.consumer(consumer.Options{Concurrency: 8}))
		r.sendRaw(`{"Job":"Work","Properties":{"N":-1}}`, queue.History{LostLeases: 3})
		pass(time.Second)
		for n := range 200 {
			r.enqueue(Work{N: n}, producer.Delay(time.Duration(n)*5*time.Minute))
		}
		pass(time.Minute)
		require.Len(r, r.runs(), 2, "the worker must go back to work")
		require.Contains(r, r.logged(), "must run alone")
		pass(8 * time.Hour)
		i := slices.IndexFunc(r.runs(), func(run run) bool { return run.n < 0 })
		require.Positive(r, i, "the suspect must get its turn")
		require.Zero(r, r.runs()[i].beside)
	})
}
