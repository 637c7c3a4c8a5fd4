package queuetest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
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

var groupTests = map[string]func(*subject){
	"GroupsKeepOrderThroughRetries": groupsKeepOrder,
	"GroupsRunSideBySide":           groupsRunSideBySide,
	"DeadLetterUnblocksItsGroup":    deadLetterUnblocksItsGroup,

	"GroupedJobSnoozesAndThenFailsOnce":  func(s *subject) { snoozesAndThenFailsOnce(s, 10) },
	"GroupedJobSnoozesAHundredTimes":     func(s *subject) { snoozesAndThenFailsOnce(s, 100) },
	"GroupedJobSpendsNothingAtALimit":    limitSpendsNothing,
	"GroupedJobSpendsNothingInShutdowns": shutdownsSpendNothing,
	"GroupedJobHasItsExactBudget":        groupedJobHasItsExactBudget,
}

func groupsAreRefused(s *subject) {
	_, err := producer.New(s.q, nil).Enqueue(s.call(), probe{}, producer.Group("a"))
	require.ErrorIs(s, err, queue.ErrUnsupported)
	s.requireEmpty()
}

func groupsKeepOrder(s *subject) {
	const groups, size = 3, 5
	for g := range groups {
		s.enqueueAll(probes(size, ""), producer.Group(fmt.Sprint("group-", g)))
	}
	var busy, failed sync.Map
	rule := behavior.Requeue(strategy.Simple(1, time.Second))
	w := s.newWorker(consumer.Options{FailedJob: rule}, func(_ context.Context, r run) error {
		_, overlaps := busy.LoadOrStore(r.Group, true)
		assert.False(s, overlaps, "two jobs of %s ran at once", r.Group)
		defer busy.Delete(r.Group)
		time.Sleep(10 * time.Millisecond)
		if _, again := failed.LoadOrStore(r.ID, true); r.n == 1 && !again {
			return errBoom
		}
		return nil
	})
	stop := s.start(w)
	s.awaitRuns(w, groups*(size+1))
	stop()

	order := map[string][]int64{}
	for _, r := range w.runs() {
		order[r.Group] = append(order[r.Group], r.n)
	}
	require.Len(s, order, groups)
	for group, got := range order {
		require.Equal(s, []int64{0, 1, 1, 2, 3, 4}, got, group)
	}
}

func groupsRunSideBySide(s *subject) {
	const groups = 4
	for g := range groups {
		s.enqueueAll(probes(2, ""), producer.Group(fmt.Sprint("group-", g)))
	}
	together := make(chan struct{})
	w := s.newWorker(consumer.Options{}, func(ctx context.Context, _ run) error {
		select {
		case <-together:
		case <-ctx.Done():
		}
		return nil
	})
	s.start(w)
	s.awaitRuns(w, groups)
	for _, r := range w.runs() {
		require.Zero(s, r.n, "a group's second job started before its first ended")
	}
	close(together)
	s.awaitRuns(w, 2*groups)
}

func deadLetterUnblocksItsGroup(s *subject) {
	ids := s.enqueueAll(probes(2, ""), producer.Group("a"))
	w := s.newWorker(consumer.Options{FailedJob: buryAt(2), MaxJobs: 3}, func(_ context.Context, r run) error {
		if r.n == 0 {
			return errBoom
		}
		return nil
	})
	require.NoError(s, w.Run(s.call()))
	require.Equal(s, []string{ids[0], ids[0], ids[1]}, idsOf(w.runs()))

	n, err := queue.Redrive(s.call(), s.admin, queue.DeadFilter{})
	require.NoError(s, err)
	require.Equal(s, 1, n)
	w.do = succeed
	result, err := w.One(s.call(), strategy.Forever(strategy.Simple(1, time.Second)))
	require.NoError(s, err)
	require.Equal(s, consumer.Succeeded, result)
	last := w.runs()[3]
	require.Equal(s, job.Info{ID: ids[0], Group: "a", Attempt: 1}, job.Info{ID: last.ID, Group: last.Group, Attempt: last.Attempt})
}

// attempt is which job of a group ran, and with what [job.Info.Attempt].
type attempt struct {
	n      int64
	number int
}

func attemptsIn(runs []run, group string) (attempts []attempt) {
	for _, r := range runs {
		if r.Group == group {
			attempts = append(attempts, attempt{r.n, r.Attempt})
		}
	}
	return attempts
}

func snoozesAndThenFailsOnce(s *subject, snoozes int) {
	s.enqueueAll(probes(2, ""), producer.Group("a"))
	var runs atomic.Int64
	w := s.newWorker(consumer.Options{FailedJob: buryAt(2)}, func(context.Context, run) error {
		switch n := int(runs.Add(1)); {
		case n <= snoozes:
			return job.Snooze(time.Millisecond)
		case n == snoozes+1:
			return errBoom
		}
		return nil
	})
	stop := s.start(w)
	s.eventually("the second job has run", func() bool {
		return slices.ContainsFunc(w.runs(), func(r run) bool { return r.n == 1 })
	})
	stop()
	want := append(slices.Repeat([]attempt{{0, 1}}, snoozes+1), attempt{0, 2}, attempt{1, 1})
	require.Equal(s, want, attemptsIn(w.runs(), "a"))
}

func limitSpendsNothing(s *subject) {
	const groups = 5 // more than may wait in the worker at this rate
	for g := range groups {
		s.enqueueAll(probes(2, ""), producer.Group(fmt.Sprint("group-", g)))
	}
	w := s.newWorker(consumer.Options{Jobs: map[string]consumer.JobOptions{"probe": {ProcessRate: 2}}}, succeed)
	stop := s.start(w)
	s.awaitRuns(w, 2*groups)
	stop()
	for g := range groups {
		require.Equal(s, []attempt{{0, 1}, {1, 1}}, attemptsIn(w.runs(), fmt.Sprint("group-", g)))
	}
}

func shutdownsSpendNothing(s *subject) {
	s.enqueueAll(probes(2, ""), producer.Group("a"))
	options := consumer.Options{FailedJob: buryAt(2), Concurrency: 1}
	for range 4 {
		w := s.newWorker(options, func(ctx context.Context, _ run) error {
			<-ctx.Done()
			return ctx.Err()
		})
		stop := s.start(w)
		s.awaitRuns(w, 1)
		w.Stop()
		stop()
		require.Equal(s, []attempt{{0, 1}}, attemptsIn(w.runs(), "a"))
	}

	options.MaxJobs = 3
	w := s.newWorker(options, func(_ context.Context, r run) error {
		if r.n == 0 && r.Attempt == 1 {
			return errBoom
		}
		return nil
	})
	require.NoError(s, w.Run(s.call()))
	require.Equal(s, []attempt{{0, 1}, {0, 2}, {1, 1}}, attemptsIn(w.runs(), "a"))
}

func groupedJobHasItsExactBudget(s *subject) {
	ids := s.enqueueAll(probes(2, ""), producer.Group("a"))
	var runs atomic.Int64
	w := s.newWorker(consumer.Options{FailedJob: buryAt(3), MaxJobs: 7}, func(_ context.Context, r run) error {
		switch {
		case r.n == 1:
			return nil
		case runs.Add(1)%2 == 1:
			return job.Snooze(time.Millisecond)
		}
		return errBoom
	})
	require.NoError(s, w.Run(s.call()))
	require.Equal(s, []attempt{{0, 1}, {0, 1}, {0, 2}, {0, 2}, {0, 3}, {0, 3}, {1, 1}}, attemptsIn(w.runs(), "a"))

	letters := s.dead(queue.DeadFilter{})
	require.Len(s, letters, 1)
	require.Equal(s, ids[0], letters[0].ID)
	require.Equal(s, queue.FailedJob, letters[0].Class)
	require.Equal(s, 3, letters[0].Failures)
}
