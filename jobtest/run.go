package jobtest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
)

// maxSkips ends a drain whose jobs snooze, retry or follow one another for ever.
const maxSkips = 10_000

// Outcome is what the consumer did with a job.
type Outcome string

// The outcomes.
const (
	Succeeded    Outcome = "succeeded"
	Requeued     Outcome = "requeued"
	Snoozed      Outcome = "snoozed"
	DeadLettered Outcome = "dead-lettered"
	Deleted      Outcome = "deleted"
)

// Result is what came of [Run].
type Result struct {
	Outcome Outcome
	// Err is what the job returned, or else the consumer's reason: a panic, an unknown name, or
	// properties that do not bind.
	Err error
	// Delay is how long a requeued or snoozed job would wait.
	Delay time.Duration
	// Queue holds what is left: the job's follow-ups, its retry or its dead letter.
	Queue *memory.Queue
}

// Run enqueues j and has a real consumer run it once: it goes through JSON and the registry, and
// has its middleware, timeout and failure rule. Nothing is logged unless the options have a logger.
// It ends the test, naming the field, if data of j is missing from the job that runs.
func Run(t TB, jobs *job.Registry, j job.Job, options *consumer.Options) Result {
	t.Helper()
	q := &watchedQueue{Queue: memory.New()}
	_, err := producer.New(q, nil).Enqueue(t.Context(), j)
	check(t, "enqueuing the job", err)

	result := Result{Queue: q.Queue}
	var missing string
	o := quiet(options)
	o.Middleware = slices.Insert(slices.Clone(o.Middleware), 0, func(next consumer.Handler) consumer.Handler {
		return func(ctx context.Context, arrived job.Job) error {
			missing = lostData(j, arrived)
			result.Err = next(ctx, arrived)
			return result.Err
		}
	})
	ended, err := consumer.New(q, jobs, o).One(t.Context(), nil)
	check(t, "running the job", err)
	requireNoLoss(t, missing)

	result.Delay = q.settled.Delay
	if reason := q.settled.Cause.Reason; result.Err == nil && reason != "" {
		result.Err = errors.New(reason)
	}
	switch {
	case ended == consumer.Succeeded:
		result.Outcome = Succeeded
	case ended == consumer.Postponed:
		result.Outcome = Snoozed
	case q.settled.Action == queue.Bury:
		result.Outcome = DeadLettered
	case q.settled.Action == queue.Ack:
		result.Outcome = Deleted
	default:
		result.Outcome = Requeued
	}
	return result
}

// watchedQueue notes how its one job was settled.
type watchedQueue struct {
	*memory.Queue
	settled queue.Settlement
}

func (q *watchedQueue) Settle(ctx context.Context, settlements []queue.Settlement) []error {
	q.settled = settlements[0]
	return q.Queue.Settle(ctx, settlements)
}

// Drain runs q's jobs until none is left, and returns its dead letters. Whenever nothing is due it
// skips ahead to the next delayed job or retry, so they run in order and without the wait. Jobs run
// one at a time unless the options say otherwise.
func Drain(t TB, q *memory.Queue, jobs *job.Registry, options *consumer.Options) []queue.DeadLetter {
	t.Helper()
	o := quiet(options)
	o.Concurrency = cmp.Or(o.Concurrency, 1)
	c := consumer.New(q, jobs, o)
	for skips := 0; skips < maxSkips && q.SkipDelay(); skips++ {
		check(t, "draining the queue", c.Drain(t.Context()))
	}
	if q.SkipDelay() {
		t.Fatalf("jobs are still waiting after %d delays were skipped: does one snooze, retry or enqueue itself for ever?", maxSkips)
	}
	var dead []queue.DeadLetter
	for letter, err := range queue.ListDead(t.Context(), q, queue.DeadFilter{}) {
		check(t, "listing dead letters", err)
		dead = append(dead, letter)
	}
	return dead
}

func quiet(options *consumer.Options) *consumer.Options {
	o := *cmp.Or(options, &consumer.Options{})
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	return &o
}
