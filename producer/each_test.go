package producer_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/internal/faulty"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/schedule"
)

func TestAJobsOwnOptionsGoOnTopOfTheCalls(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q, now := memory.New(), time.Now()
		var seen []job.Job
		p := producer.New(q, &producer.Options{Middleware: []producer.Middleware{func(next producer.Handler) producer.Handler {
			return func(ctx context.Context, jobs []producer.Outgoing) []producer.Result {
				for _, outgoing := range jobs {
					seen = append(seen, outgoing.Job)
				}
				return next(ctx, jobs)
			}
		}}})
		twice := producer.WithOptions(HelloWho{Who: "b"}, producer.ID("inner"), producer.Header("a", "own"))
		results, err := p.EnqueueAll(t.Context(), []job.Job{
			producer.WithOptions(twice, producer.ID("outer"), producer.Delay(2*time.Minute)),
			producer.WithOptions(HelloWho{Who: "refused"}, producer.Group("g")),
			producer.WithOptions(nil),
			HelloWho{Who: "a"},
		}, producer.Delay(time.Minute), producer.TTL(time.Hour), producer.Header("a", "call"), producer.Header("b", "call"))
		require.ErrorContains(t, err, "2 of 4")
		require.ErrorContains(t, results[1].Err, "cannot be delayed")
		require.ErrorContains(t, results[2].Err, "nil")
		require.Equal(t, []job.Job{HelloWho{Who: "b"}, HelloWho{Who: "a"}}, seen)

		plain, own := stored(t, q)[0], stored(t, q)[1]
		require.Equal(t, map[string]string{"a": "call", "b": "call"}, plain.Headers)
		require.Equal(t, 61*time.Minute, plain.Expires.Sub(now))
		require.Equal(t, "outer", own.ID)
		require.Equal(t, map[string]string{"a": "own", "b": "call"}, own.Headers)
		require.Equal(t, 62*time.Minute, own.Expires.Sub(now))
	})
}

func TestAJobWithOptionsWorksWhereverAJobIsEnqueued(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		ctx, q := t.Context(), memory.New()
		p := producer.New(q, nil)
		late := func(id string) job.Job {
			return producer.WithOptions(HelloWho{}, producer.ID(id), producer.Delay(72*time.Hour))
		}
		require.NoError(t, producer.Check(late("checked")))
		require.ErrorContains(t, producer.Check(late("checked"), producer.Group("g")), "cannot be delayed")
		_, err := job.Marshal(late("marshalled"))
		require.ErrorContains(t, err, "can only be enqueued")

		_, err = p.Enqueue(ctx, late("enqueued"))
		require.NoError(t, err)
		for range 2 { // the key is held until a day after the job's own delay
			id, _, err := p.EnqueueUnique(ctx, producer.Unique{Key: "k"}, late("unique"))
			require.NoError(t, err)
			require.Equal(t, "unique", id)
			time.Sleep(25 * time.Hour)
		}

		var jobs job.Registry
		job.RegisterFunc(&jobs, "Parent", func(ctx context.Context, _ json.RawMessage) error { return consumer.Then(ctx, late("follow-up")) })
		_, err = p.Enqueue(ctx, job.Descriptor{Job: "Parent"})
		require.NoError(t, err)
		_, err = consumer.New(q, &jobs, nil).One(ctx, nil)
		require.NoError(t, err)

		s, err := schedule.New(q, []schedule.Schedule{{Name: "hourly", Every: time.Hour, Job: late("replaced")}}, nil)
		require.NoError(t, err)
		running, stop := context.WithTimeout(ctx, 90*time.Minute)
		defer stop()
		_ = s.Run(running) // it ends with its context

		var ids []string
		for _, m := range stored(t, q) {
			require.True(t, m.NotBefore.After(time.Now()), m.ID)
			ids = append(ids, m.ID)
		}
		require.Equal(t, []string{"enqueued", "unique", "follow-up", "hourly@2000-01-03T03:00:00Z"}, ids)
	})
}

// slowService takes about a second over each send, and refuses a message that has the header "refuse".
type slowService struct {
	queue.Queue
	mu    sync.Mutex
	order map[string][]string // the IDs of each group, as they were stored
}

func (s *slowService) Send(ctx context.Context, messages []queue.Message) []queue.Sent {
	time.Sleep(time.Second - rand.N(100*time.Millisecond))
	s.mu.Lock()
	defer s.mu.Unlock()
	results := s.Queue.Send(ctx, messages)
	for i, m := range messages {
		if m.Headers["refuse"] != "" {
			results[i] = queue.Sent{Err: queue.Permanent(errDown)}
		} else {
			s.order[m.Group] = append(s.order[m.Group], m.ID)
		}
	}
	return results
}

func newSlowService() *slowService {
	limit := func(l *queue.Limits) { l.SendBatch, l.MessageBytes, l.Calls = 10, 1000, 100 }
	return &slowService{Queue: &faulty.Queue{Queue: memory.New(), Limit: limit}, order: map[string][]string{}}
}

func inGroup(i int, group string, options ...producer.Option) job.Job {
	return producer.WithOptions(producer.WithOptions(HelloWho{}, options...), producer.ID(strconv.Itoa(i)), producer.Group(group))
}

func TestManyGroupsAreSentSideBySideAndEachInOrder(t *testing.T) {
	for name, groupOf := range map[string]func(i int) int{
		"a job each": func(i int) int { return i },
		"small":      func(i int) int { return i / 3 },
		"large":      func(i int) int { return i / 40 },
		"in turn":    func(i int) int { return i % 50 },
	} {
		bubble.Test(t, func(t *testing.T) {
			q, began := newSlowService(), time.Now()
			jobs, want := make([]job.Job, 6000), map[string][]string{}
			for i := range jobs {
				group := fmt.Sprint("g", groupOf(i))
				jobs[i], want[group] = inGroup(i, group), append(want[group], strconv.Itoa(i))
			}
			results, err := producer.New(q, nil).EnqueueAll(t.Context(), jobs)
			require.NoError(t, err)
			for i, result := range results {
				require.Equal(t, strconv.Itoa(i), result.ID)
			}
			require.Equal(t, want, q.order, name)
			require.Less(t, time.Since(began), 15*time.Second, "%s: one batch at a time would take 600 s", name)
		})
	}
}

func TestAFailureHoldsBackOnlyTheRestOfItsGroup(t *testing.T) {
	const bad = 27 // the tenth of its group, and so the last of a batch
	for name, failing := range map[string]job.Job{
		"a bad option": inGroup(bad, "g0", producer.TTL(0)),
		"a bad job":    producer.WithOptions(job.Descriptor{}, producer.Group("g0")),
		"too large":    producer.WithOptions(HelloWho{Who: incompressible(5000)}, producer.Group("g0")),
		"refused":      inGroup(bad, "g0", producer.Header("refuse", "yes")),
	} {
		bubble.Test(t, func(t *testing.T) {
			q, jobs := newSlowService(), make([]job.Job, 4500)
			for i := range jobs {
				if jobs[i] = inGroup(i, fmt.Sprint("g", i%3)); i%3 == 2 {
					jobs[i] = HelloWho{}
				}
			}
			jobs[2], jobs[bad] = nil, failing
			results, _ := producer.New(q, nil).EnqueueAll(t.Context(), jobs)
			for i, result := range results {
				switch {
				case i == 2 || i == bad:
					require.Error(t, result.Err, name)
				case i > bad && i%3 == 0:
					require.ErrorContains(t, result.Err, "to keep its group in order", "%s: job %d", name, i)
					require.True(t, queue.IsPermanent(result.Err))
				default:
					require.NoError(t, result.Err, "%s: job %d", name, i)
				}
			}
			require.Equal(t, []int{9, 1500, 1499}, []int{len(q.order["g0"]), len(q.order["g1"]), len(q.order[""])}, name)
		})
	}
}

func TestAnOutageCostsManyGroupsOneWait(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q, _ := service(func(int, func()) error { return errDown })
		jobs, began := make([]job.Job, 10_000), time.Now()
		for i := range jobs {
			jobs[i] = inGroup(i, fmt.Sprint("g", i/40))
		}
		_, err := producer.New(q, nil).EnqueueAll(t.Context(), jobs)
		require.ErrorContains(t, err, "10000 of 10000")
		require.Less(t, time.Since(began), 15*time.Second)
	})
}
