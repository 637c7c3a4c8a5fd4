package servicebus

import (
	"context"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/internal/testserver"
	"github.com/millrace/millrace/queue"
)

// patience is how long a test waits for something that must happen.
const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// sideBySide runs tests all at once. They mostly wait, and t.Parallel would run one for each core.
func sideBySide(t *testing.T, tests map[string]func(*testing.T)) {
	t.Parallel()
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

func newName() string { return "millrace-test-" + uuid.NewString()[:13] }

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// open opens a queue, by default with every right, and closes it when the test ends.
func open(t testing.TB, name string, options Options) *Queue {
	t.Helper()
	if options.ConnectionString == "" && options.Client == nil && options.Namespace == "" {
		options.ConnectionString = testserver.ServiceBus(t)
	}
	q, err := Open(bounded(t), name, &options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, q.Close()) })
	return q
}

// create opens a queue under a new name, and deletes its entities when the test ends.
func create(t testing.TB, options Options) *Queue {
	t.Helper()
	q := open(t, newName(), options)
	t.Cleanup(func() {
		defer q.closeIdle()
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		for _, e := range q.entities() {
			if e.kind != KindSubscription {
				_, _ = q.manager.DeleteQueue(ctx, e.path, nil) // a topic is deleted by the same request
			}
		}
	})
	return q
}

// broker returns the connection string of our own broker, for tests that need its rules or faults.
func broker(t testing.TB) string {
	t.Helper()
	connectionString := testserver.ServiceBus(t)
	if !strings.Contains(connectionString, "SharedAccessKey=millrace-test-key") {
		t.Skip("needs the local broker")
	}
	return connectionString
}

// as returns a connection string for one of the broker's rules: Send, Listen, SendListen, or
// Subscriber, which may listen and may send to queues but not to topics.
func as(t testing.TB, rule string) string {
	return strings.Replace(broker(t), "RootManageSharedAccessKey", rule, 1)
}

func brokerHost(t testing.TB) string {
	return regexp.MustCompile(`sb://([^;/]+)`).FindStringSubmatch(broker(t))[1]
}

func inject(t testing.TB, path, fault string) {
	t.Helper()
	request, err := http.NewRequestWithContext(bounded(t), http.MethodPost, "http://"+brokerHost(t)+"/"+path+"?fault="+fault, nil)
	require.NoError(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
}

// sdk returns a client that stands for another program.
func sdk(t testing.TB) *azservicebus.Client {
	client, err := azservicebus.NewClientFromConnectionString(testserver.ServiceBus(t), nil)
	require.NoError(t, err)
	t.Cleanup(func() { closeQuietly(client) })
	return client
}

func sendForeign(t testing.TB, path string, m *outgoing) {
	t.Helper()
	sender, err := sdk(t).NewSender(path, nil)
	require.NoError(t, err)
	require.NoError(t, sender.SendAMQPAnnotatedMessage(bounded(t), m, nil))
}

func text(body string) queue.Message { return queue.Message{Body: []byte(body)} }

func inGroup(group, body string) queue.Message {
	return queue.Message{Group: group, Body: []byte(body)}
}

func trySend(t testing.TB, q *Queue, m queue.Message) error {
	return q.Send(bounded(t), []queue.Message{m})[0].Err
}

func send(t testing.TB, q *Queue, messages ...queue.Message) (ids []string) {
	t.Helper()
	for _, sent := range q.Send(bounded(t), messages) {
		require.NoError(t, sent.Err)
		ids = append(ids, sent.ID)
	}
	return ids
}

func tryReceive(t testing.TB, q *Queue) ([]*queue.Delivery, error) {
	return q.Receive(bounded(t), queue.Request{Max: 1, Wait: emptyWait})
}

// receive waits for one delivery, through passing faults as a consumer does.
func receive(t testing.TB, q *Queue) *queue.Delivery {
	t.Helper()
	for ctx := bounded(t); ; time.Sleep(20 * time.Millisecond) {
		deliveries, err := tryReceive(t, q)
		if len(deliveries) > 0 {
			require.Len(t, deliveries, 1)
			return deliveries[0]
		}
		require.False(t, queue.IsPermanent(err), "%v", err)
		require.NoError(t, ctx.Err(), "nothing arrived; the last error was %v", err)
	}
}

func requireNothing(t testing.TB, q *Queue) {
	t.Helper()
	deliveries, err := tryReceive(t, q)
	require.NoError(t, err)
	require.Empty(t, deliveries)
}

// trySettle settles through passing faults, as a consumer does.
func trySettle(t testing.TB, q *Queue, s queue.Settlement) error {
	return retry.Do(bounded(t), func(ctx context.Context) error { return q.Settle(ctx, []queue.Settlement{s})[0] })
}

func ack(t testing.TB, q *Queue, d *queue.Delivery) {
	t.Helper()
	require.NoError(t, trySettle(t, q, queue.Settlement{Delivery: d, Action: queue.Ack}))
}

func fail(t testing.TB, q *Queue, d *queue.Delivery, delay time.Duration) {
	t.Helper()
	history := d.History
	history.Failures++
	require.NoError(t, trySettle(t, q, queue.Settlement{Delivery: d, Action: queue.Release, Delay: delay, History: history}))
}

func bury(t testing.TB, q *Queue, d *queue.Delivery) {
	t.Helper()
	require.NoError(t, trySettle(t, q, queue.Settlement{Delivery: d, Action: queue.Bury, Cause: queue.Cause{Class: queue.FailedJob, Reason: "boom"}}))
}

func dead(t testing.TB, q *Queue) (letters []queue.DeadLetter) {
	t.Helper()
	for letter, err := range queue.ListDead(bounded(t), q, queue.DeadFilter{}) {
		require.NoError(t, err)
		letters = append(letters, letter)
	}
	return letters
}

func redrive(t testing.TB, q *Queue, want int) {
	t.Helper()
	n, err := queue.Redrive(bounded(t), q, queue.DeadFilter{})
	require.NoError(t, err)
	require.Equal(t, want, n)
}

// requireCounts holds the ready, delayed and dead jobs.
func requireCounts(t testing.TB, q *Queue, want [3]int) {
	t.Helper()
	c, err := q.Counts(bounded(t))
	require.NoError(t, err)
	require.Equal(t, want, [3]int{*c.Ready, *c.Delayed, *c.Dead})
}

func requireRefusal(t testing.TB, err error, mentions ...string) {
	t.Helper()
	require.True(t, queue.IsPermanent(err), "%v", err)
	require.NotContains(t, err.Error(), "\n")
	for _, mention := range mentions {
		require.ErrorContains(t, err, mention)
	}
}
