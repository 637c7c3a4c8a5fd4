package servicebus

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/internal/testserver"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/queuetest"
)

func TestConformance(t *testing.T) {
	harness := func(t *testing.T, options Options, wrap func(*Queue) queue.Queue) {
		opener := func(sessions bool) func(*testing.T) queue.Queue {
			return func(t *testing.T) queue.Queue {
				options := options
				options.Entity.LockDuration, options.Entity.DuplicateWindow, options.Entity.Sessions = minLockDuration, time.Minute, sessions
				q := create(t, options)
				if options.Subscription != "" && strings.HasSuffix(t.Name(), "/PurgeKeepsDeadLetters") {
					return localDelays{q}
				}
				return wrap(q)
			}
		}
		queuetest.Run(t, queuetest.Harness{Open: opener(false), OpenOrdered: opener(true)})
	}
	asItIs := func(q *Queue) queue.Queue { return q }
	sideBySide(t, map[string]func(*testing.T){
		"Queue":        func(t *testing.T) { harness(t, Options{}, asItIs) },
		"Subscription": func(t *testing.T) { harness(t, Options{Subscription: "workers"}, asItIs) },
		"ThrottledAndPartitioned": func(t *testing.T) {
			options := Options{ConnectionString: standardTier(t), Entity: Entity{Partitioned: true}}
			defer spendCredits(t, options.ConnectionString)()
			var refusals atomic.Int64
			harness(t, options, func(q *Queue) queue.Queue { return patient{q, &refusals} })
			t.Logf("%d calls were throttled", refusals.Load())
		},
	})
}

// standardTier starts a broker that throttles at the Standard tier's credits.
func standardTier(t *testing.T) (connectionString string) {
	broker(t)
	process, err := testserver.ServiceBusServer.Start(t.Context(), "--credits=1000")
	require.NoError(t, err)
	t.Cleanup(process.Stop)
	return process.Address
}

// spendCredits is another program in the namespace, which uses up a second's credits now and then.
// The suite alone would stay within them.
func spendCredits(t *testing.T, connectionString string) (stop func()) {
	topic := create(t, Options{ConnectionString: connectionString, Topic: true})
	ctx, cancel := context.WithCancel(t.Context())
	var spending sync.WaitGroup
	spending.Go(func() {
		for retry.Sleep(ctx, 3*time.Second) {
			topic.Send(t.Context(), make([]queue.Message, 1000))
		}
	})
	return func() {
		cancel()
		spending.Wait()
	}
}

// patient repeats what was throttled, as a producer and a consumer do. The suite's own calls do not.
type patient struct {
	*Queue
	refusals *atomic.Int64
}

// waits reports whether err is throttling, after a pause.
func (q patient) waits(ctx context.Context, err error) bool {
	if !errors.Is(err, errThrottled) {
		return false
	}
	q.refusals.Add(1)
	return retry.Sleep(ctx, minWait)
}

func (q patient) Send(ctx context.Context, messages []queue.Message) []queue.Sent {
	results := q.Queue.Send(ctx, messages)
	for i := range results {
		for q.waits(ctx, results[i].Err) {
			results[i] = q.Queue.Send(ctx, messages[i:i+1])[0]
		}
	}
	return results
}

func (q patient) Receive(ctx context.Context, request queue.Request) ([]*queue.Delivery, error) {
	for {
		deliveries, err := q.Queue.Receive(ctx, request)
		if !q.waits(ctx, err) {
			return deliveries, err
		}
	}
}

// Peek looks a few times, since a partitioned entity may show fewer jobs than there are.
func (q patient) Peek(ctx context.Context, limit int) (messages []queue.Message, err error) {
	for range 5 {
		if messages, err = q.Queue.Peek(ctx, limit); err != nil || len(messages) == limit {
			break
		}
	}
	return messages, err
}

func (q patient) Settle(ctx context.Context, settlements []queue.Settlement) []error {
	errs := q.Queue.Settle(ctx, settlements)
	for i := range errs {
		for q.waits(ctx, errs[i]) {
			errs[i] = q.Queue.Settle(ctx, settlements[i:i+1])[0]
		}
	}
	return errs
}

// localDelays puts delayed jobs in the retry queue, as follow-ups are. One that is scheduled on the
// topic belongs to every subscription, and Purge says that it cannot remove it.
type localDelays struct{ *Queue }

func (q localDelays) Send(ctx context.Context, messages []queue.Message) []queue.Sent {
	messages = slices.Clone(messages)
	for i := range messages {
		messages[i].Local = !messages[i].NotBefore.IsZero()
	}
	return q.Queue.Send(ctx, messages)
}
