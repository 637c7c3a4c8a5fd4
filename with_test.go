package millrace_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/faulty"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/payload/file"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/queue/queuetest"
	"github.com/millrace/millrace/queue/sqlite"
	"github.com/millrace/millrace/schedule"
	"github.com/millrace/millrace/state"
)

type HelloWho struct{ Who string }

func (h HelloWho) Execute(context.Context) error {
	fmt.Printf("Hello, %s!\n", h.Who)
	return nil
}

func ExampleWith() {
	dir, err := os.MkdirTemp("", "millrace")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	store, _ := file.Open(dir)
	ctx, driver := context.Background(), memory.New()
	var jobs job.Registry
	job.Register[HelloWho](&jobs)

	q := millrace.With(driver, &millrace.Options{
		Payloads: &payload.Options{Store: store},
		State:    store.State("greetings"),
	})
	p := producer.New(q, nil)
	c := consumer.New(q, &jobs, nil)

	_, duplicate, err := p.EnqueueUnique(ctx, producer.Unique{Key: "ada"}, HelloWho{Who: "Ada"})
	fmt.Println(duplicate, err)
	fmt.Println(c.Drain(ctx))
	// Output:
	// false <nil>
	// Hello, Ada!
	// <nil>
}

// cloud returns a queue that holds no state, and keeps every job in a directory of its own.
func cloud(t *testing.T) (q *millrace.Queue, stored func() int) {
	dir := t.TempDir()
	store, err := file.Open(dir)
	require.NoError(t, err)
	options := &millrace.Options{Payloads: &payload.Options{Store: store, OffloadIf: payload.Always()}, State: store.State("q")}
	return millrace.With(&faulty.Queue{Queue: memory.New()}, options), func() int {
		names, err := filepath.Glob(filepath.Join(dir, "[^.]*"))
		require.NoError(t, err)
		return len(names)
	}
}

func TestEveryComponentTakesItsSettingsFromItsQueue(t *testing.T) {
	first, storedForFirst := cloud(t)
	second, storedForSecond := cloud(t)
	var jobs job.Registry
	job.RegisterFunc(&jobs, "First", func(ctx context.Context, _ json.RawMessage) error {
		return consumer.FollowUp{Queue: second, Unique: producer.Unique{Key: "k"}}.Then(ctx, job.Descriptor{Job: "Second"})
	})
	job.RegisterFunc(&jobs, "Second", func(context.Context, json.RawMessage) error { return nil })
	sends := func(q queue.Queue) bool {
		_, duplicate, err := producer.New(q, nil).EnqueueUnique(t.Context(), producer.Unique{Key: "k"}, job.Descriptor{Job: "First"})
		require.NoError(t, err)
		return !duplicate
	}
	require.True(t, sends(first))
	s, err := schedule.New(first, []schedule.Schedule{{Name: "s", Every: time.Hour, Job: job.Descriptor{Job: "Second"}}}, nil)
	require.NoError(t, err)
	_, err = s.RunNow(t.Context(), "s")
	require.NoError(t, err)
	require.Equal(t, 2, storedForFirst())

	require.NoError(t, consumer.New(first, &jobs, nil).Drain(t.Context()))
	require.Equal(t, []int{0, 1}, []int{storedForFirst(), storedForSecond()})
	require.False(t, sends(second))
	require.True(t, sends(first))

	c := consumer.NewMulti([]consumer.Source{{Name: "first", Queue: first}, {Name: "second", Queue: second}}, &jobs, nil)
	require.NoError(t, c.Drain(t.Context()))
	require.NoError(t, c.Health())
	require.Equal(t, []int{0, 0}, []int{storedForFirst(), storedForSecond()})
	require.True(t, sends(second))
}

func TestAComponentsOwnOptionsOverrideTheQueues(t *testing.T) {
	q, stored := cloud(t)
	own := memory.New().State()
	_, _, err := producer.New(q, &producer.Options{Payloads: &payload.Options{}, State: own}).EnqueueUnique(t.Context(), producer.Unique{Key: "k"}, HelloWho{})
	require.NoError(t, err)
	require.Zero(t, stored())
	for key := range q.BorrowedState().Keys(t.Context(), "") {
		t.Errorf("%s is in the queue's state", key)
	}
}

func TestSettingsThatAreNotGivenAgainStay(t *testing.T) {
	q, _ := cloud(t)
	payloads := &payload.Options{Level: 1}
	again := millrace.With(q, &millrace.Options{Payloads: payloads})
	require.Same(t, payloads, payload.For(again, nil))
	store, err := state.For(again, nil)
	require.NoError(t, err)
	require.Equal(t, q.BorrowedState(), store)

	_, err = again.Counts(t.Context())
	require.ErrorIs(t, err, queue.ErrUnsupported, "its driver is no Admin")
}

func TestAQueueWithSettingsIsStillItsDriver(t *testing.T) {
	queuetest.Run(t, queuetest.Harness{Open: openWith, OpenOrdered: openWith})
}

func openWith(t *testing.T) queue.Queue {
	driver, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "jobs.db"), nil)
	require.NoError(t, err)
	q := millrace.With(driver, nil)
	_, ok := queue.TransactorOf(q)
	require.True(t, ok)
	return q
}

// counted embeds a queue with settings, and so has its Unwrap.
type counted struct {
	*millrace.Queue
	sends int
}

func (q *counted) Send(ctx context.Context, messages []queue.Message) []queue.Sent {
	q.sends += len(messages)
	return q.Queue.Send(ctx, messages)
}

func TestAUniqueJobDoesNotGoAroundATypeThatEmbedsAQueueWithSettings(t *testing.T) {
	q := &counted{Queue: millrace.With(memory.New(), nil)}
	for _, outer := range []queue.Queue{q, millrace.With(q, nil)} {
		_, _, err := producer.New(outer, nil).EnqueueUnique(t.Context(), producer.Unique{Key: fmt.Sprint(q.sends)}, HelloWho{})
		require.NoError(t, err)
	}
	require.Equal(t, 2, q.sends)
}
