package jobtest_test

import (
	"compress/flate"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/jobtest"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/payload/file"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/strategy"
)

var (
	work      = job.Descriptor{Job: "Work"}
	errBroken = errors.New("broken")
)

func registry(run func(ctx context.Context) error) *job.Registry {
	var jobs job.Registry
	job.Register[Mail](&jobs)
	job.RegisterFunc(&jobs, "Work", func(ctx context.Context, _ json.RawMessage) error { return run(ctx) })
	return &jobs
}

func enqueue(t *testing.T, q queue.Queue, j job.Job, options ...producer.Option) {
	_, err := producer.New(q, nil).Enqueue(t.Context(), j, options...)
	require.NoError(t, err)
}

func failure(test func(jobtest.TB)) (message string) {
	defer func() { message, _ = recover().(string) }()
	test(exampleT{})
	return ""
}

func TestRequireEnqueued(t *testing.T) {
	q := memory.New()
	count := func(properties string) job.Job { return job.Descriptor{Job: "Count", Properties: []byte(properties)} }
	enqueue(t, q, count(`{"A":9007199254740993,"B":1}`))
	enqueue(t, q, work)
	enqueue(t, q, work)
	enqueue(t, q, &Mail{To: "ada"})

	jobtest.RequireEnqueued(t, q, count(`{"B": 1, "A": 9007199254740993}`))
	jobtest.RequireEnqueued(t, q, Mail{To: "ada"})
	require.Equal(t, []*Mail{{To: "ada"}}, jobtest.Enqueued[*Mail](t, q))

	message := failure(func(t jobtest.TB) { jobtest.RequireEnqueued(t, q, count(`{"A":9007199254740992,"B":1}`)) })
	require.Contains(t, message, "found 0 among 4")
	require.Contains(t, message, `"To":"ada"`)
	require.Contains(t, failure(func(t jobtest.TB) { jobtest.RequireEnqueued(t, q, work) }), "found 2")

	enqueue(t, q, job.Descriptor{Job: "Mail", Properties: []byte(`{"To":[]}`)})
	require.Contains(t, failure(func(t jobtest.TB) { jobtest.Enqueued[Mail](t, q) }), "binding job")
}

func TestRun(t *testing.T) {
	run := func(options *consumer.Options, body func(context.Context) error) jobtest.Result {
		return jobtest.Run(t, registry(body), work, options)
	}
	result := run(nil, func(ctx context.Context) error { return consumer.Then(ctx, Mail{To: "ada"}) })
	require.Equal(t, jobtest.Succeeded, result.Outcome)
	require.NoError(t, result.Err)
	jobtest.RequireEnqueued(t, result.Queue, Mail{To: "ada"})

	result = run(nil, func(context.Context) error { return job.RetryAfter(time.Hour, errBroken) })
	require.Equal(t, jobtest.Requeued, result.Outcome)
	require.ErrorIs(t, result.Err, errBroken)
	require.Equal(t, time.Hour, result.Delay)

	result = run(nil, func(context.Context) error { return job.Snooze(time.Minute) })
	require.Equal(t, jobtest.Snoozed, result.Outcome)
	require.Equal(t, time.Minute, result.Delay)

	result = run(&consumer.Options{FailedJob: behavior.Delete()}, func(context.Context) error { panic("worse") })
	require.Equal(t, jobtest.Deleted, result.Outcome)
	require.EqualError(t, result.Err, "panic: worse")

	result = run(&consumer.Options{Timeout: time.Millisecond}, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
	require.ErrorIs(t, result.Err, context.DeadlineExceeded)

	result = jobtest.Run(t, registry(nil), job.Descriptor{Job: "Mail", Properties: []byte(`{"To":[]}`)}, nil)
	require.Equal(t, jobtest.DeadLettered, result.Outcome)
	require.ErrorContains(t, result.Err, "To")
}

func TestDrainGoesThroughRetriesInOrderOfTime(t *testing.T) {
	q := memory.New()
	enqueue(t, q, work, producer.ID("week"), producer.Delay(7*24*time.Hour))
	enqueue(t, q, work, producer.ID("fails"), producer.Group("g"))
	enqueue(t, q, work, producer.ID("behind"), producer.Group("g"))
	enqueue(t, q, work, producer.ID("expires"), producer.TTL(30*time.Minute))
	var runs []string
	dead := jobtest.Drain(t, q, registry(func(ctx context.Context) error {
		info, _ := job.InfoFrom(ctx)
		if runs = append(runs, info.ID); info.ID == "fails" || info.ID == "expires" {
			return job.RetryAfter(time.Hour, errBroken)
		}
		return nil
	}), &consumer.Options{FailedJob: behavior.RequeueUntil(3, behavior.ActionDeadLetter, nil)})

	require.Equal(t, []string{"fails", "expires", "fails", "fails", "behind", "week"}, runs)
	require.Len(t, dead, 1)
	require.Equal(t, "fails", dead[0].ID)
}

func TestDrainGivesUpOnAJobThatNeverEnds(t *testing.T) {
	q := memory.New()
	enqueue(t, q, work)
	jobs := registry(func(context.Context) error { return job.Snooze(time.Hour) })
	require.Contains(t, failure(func(t jobtest.TB) { jobtest.Drain(t, q, jobs, nil) }), "for ever")
}

func TestRunAtAnAttemptWithHeaders(t *testing.T) {
	var seen job.Info
	jobs := registry(func(ctx context.Context) error {
		seen, _ = job.InfoFrom(ctx)
		return errors.Join(consumer.Then(ctx, Mail{To: "ada"}), errBroken)
	})
	options := &consumer.Options{FailedJob: behavior.RequeueUntil(3, behavior.ActionDeadLetter, strategy.Linear(3, time.Minute))}

	result := jobtest.Run(t, jobs, work, options, jobtest.Attempt(2), jobtest.Header("tenant", "acme"), jobtest.Header("plan", "pro"))
	require.Equal(t, 2, seen.Attempt)
	require.Equal(t, map[string]string{"tenant": "acme", "plan": "pro"}, seen.Headers)
	require.Equal(t, jobtest.Requeued, result.Outcome)
	require.Equal(t, 2*time.Minute, result.Delay)
	require.Equal(t, jobtest.DeadLettered, jobtest.Run(t, jobs, work, options, jobtest.Attempt(3)).Outcome)

	result = jobtest.Run(t, registry(func(ctx context.Context) error { return consumer.Then(ctx, Mail{To: "ada"}) }), work, nil, jobtest.Attempt(5))
	require.Zero(t, jobtest.RequireEnqueued(t, result.Queue, Mail{To: "ada"}).Failures)

	require.Contains(t, failure(func(t jobtest.TB) { jobtest.Run(t, jobs, work, nil, jobtest.Attempt(0)) }), "count from 1")
	require.Contains(t, failure(func(t jobtest.TB) { jobtest.Run(t, jobs, work, nil, jobtest.Header("", "x")) }), "enqueuing the job")
}

type deflate struct{}

func (deflate) Name() string                                  { return "deflate" }
func (deflate) NewWriter(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, 1) }
func (deflate) NewReader(r io.Reader) (io.ReadCloser, error)  { return flate.NewReader(r), nil }

func TestSettingsComeFromTheQueue(t *testing.T) {
	store, err := file.Open(t.TempDir())
	require.NoError(t, err)
	mail := Mail{To: "ada", Subject: strings.Repeat("long ", 100)}
	for name, payloads := range map[string]*payload.Options{
		"compressed": {Compressor: deflate{}, CompressIf: payload.Always()},
		"stored":     {Store: store, OffloadIf: payload.Always()},
	} {
		t.Run(name, func(t *testing.T) {
			var mailed []job.Job
			options := &consumer.Options{Middleware: []consumer.Middleware{func(next consumer.Handler) consumer.Handler {
				return func(ctx context.Context, j job.Job) error {
					if _, ok := j.(Mail); !ok {
						return next(ctx, j)
					}
					mailed = append(mailed, j)
					return nil
				}
			}}}
			jobs := registry(func(ctx context.Context) error { return consumer.Then(ctx, mail) })
			q := millrace.With(memory.New(), &millrace.Options{Payloads: payloads})

			result := jobtest.Run(t, jobs, work, options, jobtest.On(q))
			require.Equal(t, jobtest.Succeeded, result.Outcome)
			require.NotContains(t, string(jobtest.RequireEnqueued(t, q, mail).Body), "long long")
			require.Equal(t, []Mail{mail}, jobtest.Enqueued[Mail](t, q))
			require.Contains(t, failure(func(t jobtest.TB) { jobtest.Run(t, jobs, work, nil, jobtest.On(q)) }), "no waiting job")
			require.Contains(t, failure(func(t jobtest.TB) { jobtest.Drain(t, result.Queue, jobs, nil) }), "unavailable")

			require.Empty(t, jobtest.Drain(t, q, jobs, options))
			require.Equal(t, []job.Job{mail}, mailed)
		})
	}
}

func TestDrainRefusesAnotherKindOfQueue(t *testing.T) {
	other := struct{ queue.Queue }{memory.New()}
	require.Contains(t, failure(func(t jobtest.TB) { jobtest.Drain(t, other, registry(nil), nil) }), "memory.New")
}

func TestAnOnEndThatKeepsFailingFailsTheTestWithoutWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		jobs, start := registry(func(context.Context) error { return nil }), time.Now()
		failing := func(times int, err error) *consumer.Options {
			return &consumer.Options{OnEnd: func(context.Context, consumer.Ending) error {
				if times--; times >= 0 {
					return err
				}
				return nil
			}}
		}
		require.Equal(t, jobtest.Succeeded, jobtest.Run(t, jobs, work, failing(9, errBroken)).Outcome)
		require.Equal(t, jobtest.Succeeded, jobtest.Run(t, jobs, work, failing(99, job.NoRetry(errBroken))).Outcome)

		const want = "OnEnd failed 10 times for job Work: broken"
		require.Contains(t, failure(func(t jobtest.TB) { jobtest.Run(t, jobs, work, failing(99, errBroken)) }), want)
		q := memory.New()
		enqueue(t, q, work)
		require.Contains(t, failure(func(t jobtest.TB) { jobtest.Drain(t, q, jobs, failing(99, errBroken)) }), want)
		require.Zero(t, time.Since(start))
	})
}

func TestAJobWithOptionsIsRefused(t *testing.T) {
	j := producer.WithOptions(Mail{}, producer.Delay(time.Hour))
	require.Contains(t, failure(func(t jobtest.TB) { jobtest.Run(t, registry(nil), j, nil) }), "pass the job itself")
	require.Contains(t, failure(func(t jobtest.TB) { jobtest.RequireEnqueued(t, memory.New(), j) }), "pass the job itself")
}
