package queuetest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/strategy"
)

var outcomeTests = map[string]func(*subject){
	"CompetingConsumersRunEachJobOnce": competingConsumers,
	"BatchIsSplitBySize":               batchIsSplitBySize,
	"RetryAndRedriveKeepIDAndDigits":   retryAndRedrive,
	"RetryAndRedriveKeepTheTime":       enqueueTimeStays,
	"BouncesLeaveTheFailureBudget":     bouncesLeaveTheBudget,
	"BadMessageIsKeptWhole":            badMessageIsKeptWhole,
	"FatalJobBecomesADeadLetter":       fatalJob,
	"FailureAfterRenewal":              failureAfterRenewal,
	"LongJobOutlastsShutdown":          longJobOutlastsShutdown,
	"DrainTimeoutReleases":             drainTimeoutReleases,
	"SnoozeIsNoFailure":                snoozeIsNoFailure,
	"ExpiredJobDoesNotRun":             expiredJobDoesNotRun,
}

var errBoom = errors.New("boom")

func fail(context.Context, run) error { return errBoom }

func buryAt(failures int) behavior.Behavior {
	return behavior.RequeueUntil(failures, behavior.ActionDeadLetter, strategy.None())
}

func attemptsOf(runs []run) (attempts []int) {
	for _, r := range runs {
		attempts = append(attempts, r.Attempt)
	}
	return attempts
}

func idsOf(runs []run) (ids []string) {
	for _, r := range runs {
		ids = append(ids, r.ID)
	}
	return ids
}

func competingConsumers(s *subject) {
	ids := s.enqueueAll(probes(120, ""))
	workers := []*worker{s.newWorker(consumer.Options{Concurrency: 8}, succeed), s.newWorker(consumer.Options{Concurrency: 8}, succeed)}
	var wg sync.WaitGroup
	for _, w := range workers {
		wg.Go(func() { assert.NoError(s, w.Drain(s.call())) })
	}
	wg.Wait()
	require.ElementsMatch(s, ids, idsOf(slices.Concat(workers[0].runs(), workers[1].runs())))
	s.requireEmpty()
}

func batchIsSplitBySize(s *subject) {
	limits := s.q.Limits()
	ids := s.enqueueAll(probes(7, strings.Repeat("x", min(limits.MessageBytes, limits.BatchBytes, 2<<20)/3)))
	w := s.newWorker(consumer.Options{}, succeed)
	require.NoError(s, w.Drain(s.call()))
	require.ElementsMatch(s, ids, idsOf(w.runs()))
}

func retryAndRedrive(s *subject) {
	const n = 9007199254740993123
	id := s.enqueue(probe{N: n})
	w := s.newWorker(consumer.Options{FailedJob: buryAt(3)}, fail)
	require.NoError(s, w.Drain(s.call()))
	letters := s.dead(queue.DeadFilter{})
	require.Len(s, letters, 1)
	require.Equal(s, queue.Cause{Job: "probe", Class: queue.FailedJob, Reason: "boom"}, letters[0].Cause)
	require.Equal(s, 3, letters[0].Failures)

	_, err := queue.Redrive(s.call(), s.admin, queue.DeadFilter{IDs: []string{id}})
	require.NoError(s, err)
	w.do = succeed
	require.NoError(s, w.Drain(s.call()))
	require.Equal(s, []int{1, 2, 3, 1}, attemptsOf(w.runs()))
	for _, r := range w.runs() {
		require.Equal(s, id, r.ID)
		require.Equal(s, int64(n), r.n)
	}
	s.requireEmpty()
}

func enqueueTimeStays(s *subject) {
	s.enqueue(probe{})
	w := s.newWorker(consumer.Options{FailedJob: buryAt(2)}, func(context.Context, run) error {
		time.Sleep(1100 * time.Millisecond) // a service may keep time in whole seconds
		return errBoom
	})
	require.NoError(s, w.Drain(s.call()))
	redriven := time.Now()
	_, err := queue.Redrive(s.call(), s.admin, queue.DeadFilter{})
	require.NoError(s, err)
	later := s.newWorker(consumer.Options{}, succeed)
	require.NoError(s, later.Drain(s.call()))
	runs := append(w.runs(), later.runs()...)
	require.Len(s, runs, 3)
	for _, r := range runs {
		require.WithinDuration(s, runs[0].Enqueued, r.Enqueued, time.Millisecond)
	}
	wait := later.Stats().Snapshot().Jobs["probe"].MeanWait
	require.Less(s, wait, time.Since(redriven)+time.Second, "the job has been due only since its redrive")
}

func bouncesLeaveTheBudget(s *subject) {
	id := s.enqueue(probe{})
	stranger := s.newWorker(consumer.Options{UnknownJob: behavior.Requeue(strategy.None()), MaxJobs: 12}, nil)
	require.NoError(s, stranger.Run(s.call()))

	w := s.newWorker(consumer.Options{FailedJob: buryAt(3)}, fail)
	require.NoError(s, w.Drain(s.call()))
	require.Equal(s, []int{1, 2, 3}, attemptsOf(w.runs()))
	require.Equal(s, []string{id}, s.deadIDs(queue.DeadFilter{Class: queue.FailedJob}))
}

func badMessageIsKeptWhole(s *subject) {
	body := []byte("hello there")
	s.send(queue.Message{Body: body})
	var counts []int
	rule := behavior.Func(func(c behavior.Case) behavior.Decision {
		counts = append(counts, c.Count)
		return buryAt(3).Decide(c)
	})
	require.NoError(s, s.newWorker(consumer.Options{BadMessage: rule}, succeed).Drain(s.call()))
	require.Equal(s, []int{1, 2, 3}, counts)
	letters := s.dead(queue.DeadFilter{Class: queue.BadMessage})
	require.Len(s, letters, 1)
	require.Equal(s, body, letters[0].Body)
	s.requireEmpty()
}

func fatalJob(s *subject) {
	body, err := job.Marshal(probe{})
	require.NoError(s, err)
	ids := s.send(queue.Message{Body: body, History: queue.History{LostLeases: 9}})
	s.receive(1, lease) // the tenth worker dies too

	w := s.newWorker(consumer.Options{MaxJobs: 1}, succeed)
	require.NoError(s, w.Run(s.call()))
	require.Empty(s, w.runs())
	require.Equal(s, ids, s.deadIDs(queue.DeadFilter{Job: "probe", Class: queue.LostLeases}))
}

// outlast is longer than any lease that the harness may have.
const outlast = 6 * time.Second

func failureAfterRenewal(s *subject) {
	id := s.enqueue(probe{})
	w := s.newWorker(consumer.Options{Lease: lease}, func(context.Context, run) error {
		time.Sleep(outlast)
		return job.NoRetry(errBoom)
	})
	require.NoError(s, w.Drain(s.call()))
	require.Len(s, w.runs(), 1)
	require.Equal(s, []string{id}, s.deadIDs(queue.DeadFilter{}))
	s.requireEmpty()
}

func longJobOutlastsShutdown(s *subject) {
	s.enqueue(probe{})
	w := s.newWorker(consumer.Options{Lease: lease, Concurrency: 1}, func(ctx context.Context, _ run) error {
		time.Sleep(outlast)
		return ctx.Err()
	})
	stop := s.start(w)
	s.awaitRuns(w, 1)
	rival := s.newWorker(consumer.Options{}, succeed)
	stopRival := s.start(rival)
	stop()
	stopRival()
	require.Empty(s, rival.runs())
	s.requireEmpty()
}

func drainTimeoutReleases(s *subject) {
	id := s.enqueue(probe{})
	options := consumer.Options{DrainTimeout: 100 * time.Millisecond, FailedJob: behavior.DeadLetter(), Concurrency: 1}
	w := s.newWorker(options, func(ctx context.Context, _ run) error {
		<-ctx.Done()
		return ctx.Err()
	})
	stop := s.start(w)
	s.awaitRuns(w, 1)
	stop()

	d := s.receiveOne()
	require.Equal(s, id, d.ID)
	require.Zero(s, d.History)
}

func snoozeIsNoFailure(s *subject) {
	s.enqueue(probe{})
	w := s.newWorker(consumer.Options{FailedJob: behavior.DeadLetter(), MaxJobs: 3}, func(context.Context, run) error {
		return job.Snooze(100 * time.Millisecond)
	})
	require.NoError(s, w.Run(s.call()))
	require.Equal(s, []int{1, 1, 1}, attemptsOf(w.runs()))
}

func expiredJobDoesNotRun(s *subject) {
	s.enqueue(probe{N: 1}, producer.TTL(time.Second))
	kept := s.enqueue(probe{N: 2}, producer.TTL(time.Hour))
	time.Sleep(1500 * time.Millisecond)
	w := s.newWorker(consumer.Options{}, succeed)
	require.NoError(s, w.Drain(s.call()))
	require.Equal(s, []string{kept}, idsOf(w.runs()))
	s.requireEmpty()
}
