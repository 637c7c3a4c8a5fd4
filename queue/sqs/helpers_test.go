package sqs

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	sdk "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/millrace/millrace/internal/testserver"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/state"
)

const hello = `{"Job":"HelloWho","Properties":{"Who":"World"}}`

// TestMain runs more tests at once than there are cores, as they spend their time in long polls.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func configFor(endpoint string) *aws.Config {
	account := testserver.AWS()
	return &aws.Config{
		Region: account.Region, BaseEndpoint: &endpoint,
		Credentials: credentials.NewStaticCredentialsProvider(account.AccessKeyID, account.SecretAccessKey, account.SessionToken),
	}
}

// fixture is a queue's name, and the SDK's view of it, as another program has.
type fixture struct {
	*testing.T
	endpoint, name, deadName string
	client                   *sdk.Client
	logger                   *slog.Logger
	log                      strings.Builder
	// state is given to the queues that are opened from now on.
	state state.Store
}

// newFixture takes "" for a standard queue, or ".fifo".
func newFixture(t *testing.T, suffix string) *fixture {
	t.Helper()
	base := "test-" + rand.Text()
	f := &fixture{T: t, endpoint: testserver.SQS(t), name: base + suffix, deadName: base + "-dead" + suffix}
	client, closeIdle, err := (&Options{Config: configFor(f.endpoint)}).connect(t.Context())
	require.NoError(t, err)
	f.client, f.logger = client, slog.New(slog.NewTextHandler(&f.log, nil))
	t.Cleanup(closeIdle)
	f.deleteAtEnd(f.name)
	f.deleteAtEnd(f.deadName)
	return f
}

func parallelFixture(t *testing.T, suffix string) *fixture {
	t.Helper()
	t.Parallel()
	return newFixture(t, suffix)
}

func (f *fixture) deleteAtEnd(name string) {
	f.Cleanup(func() {
		if url := f.url(name); url != nil {
			_, _ = f.client.DeleteQueue(context.Background(), &sdk.DeleteQueueInput{QueueUrl: url})
		}
	})
}

func (f *fixture) open() *Queue { return f.openAt(f.endpoint) }

func (f *fixture) openAt(endpoint string) *Queue {
	f.Helper()
	q, err := Open(f.Context(), f.name, &Options{Config: configFor(endpoint), Poll: 2 * time.Second, Logger: f.logger})
	require.NoError(f, err)
	q.UseState(f.state)
	f.Cleanup(func() { require.NoError(f, q.Close()) })
	return q
}

// call is a request on its way to the server.
type call struct {
	action string
	body   []byte
	w      http.ResponseWriter
	// forwardTo has the server write its answer.
	forwardTo func(http.ResponseWriter)
}

// forward lets the server answer.
func (c *call) forward() { c.forwardTo(c.w) }

func (c *call) refuse(status int, code, message string) {
	c.w.Header().Set("Content-Type", "application/x-amz-json-1.0")
	c.w.WriteHeader(status)
	fmt.Fprintf(c.w, `{"__type":"com.amazonaws.sqs#%s","message":%q}`, code, message)
}

// entries returns a batch call's entries.
func (c *call) entries() []map[string]json.RawMessage {
	var batch struct{ Entries []map[string]json.RawMessage }
	_ = json.Unmarshal(c.body, &batch)
	return batch.Entries
}

func (f *fixture) through(intercept func(*call)) (endpoint string) {
	return testserver.Intercept(f, f.endpoint, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		action := strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS.")
		intercept(&call{action: action, body: body, w: w, forwardTo: func(w http.ResponseWriter) { server.ServeHTTP(w, r) }})
	})
}

// allowing is an endpoint at which the credentials allow only the given calls.
func (f *fixture) allowing(actions string) (endpoint string) {
	return f.through(func(c *call) {
		if !strings.Contains(actions, strings.TrimSuffix(c.action, "Batch")) {
			c.refuse(http.StatusForbidden, "AccessDeniedException", "not authorized to perform sqs:"+c.action)
			return
		}
		c.forward()
	})
}

// url is nil if there is no such queue.
func (f *fixture) url(name string) *string {
	out, err := f.client.GetQueueUrl(context.Background(), &sdk.GetQueueUrlInput{QueueName: &name})
	if missing(err) {
		return nil
	}
	require.NoError(f, err)
	return out.QueueUrl
}

func (f *fixture) create(name string, attributes map[string]string) {
	f.Helper()
	_, err := f.client.CreateQueue(f.Context(), &sdk.CreateQueueInput{QueueName: &name, Attributes: attributes})
	require.NoError(f, err)
	f.deleteAtEnd(name)
}

func (f *fixture) attributes(name string) map[string]string {
	f.Helper()
	out, err := f.client.GetQueueAttributes(f.Context(), &sdk.GetQueueAttributesInput{
		QueueUrl: f.url(name), AttributeNames: []types.QueueAttributeName{"All"},
	})
	require.NoError(f, err)
	return out.Attributes
}

// requireHolds waits for the queue's estimates, hidden messages included, to add up to want.
func (f *fixture) requireHolds(name string, want int) {
	f.Helper()
	require.EventuallyWithT(f, func(t *assert.CollectT) { assert.Equal(t, want, f.holds(name)) }, time.Minute, 50*time.Millisecond)
}

func (f *fixture) holds(name string) int {
	a := f.attributes(name)
	const count = "ApproximateNumberOfMessages"
	return atoi(a[count]) + atoi(a[count+"NotVisible"]) + atoi(a[count+"Delayed"])
}

func (f *fixture) put(body string, attributes map[string]types.MessageAttributeValue) {
	f.Helper()
	_, err := f.client.SendMessage(f.Context(), &sdk.SendMessageInput{QueueUrl: f.url(f.name), MessageBody: &body, MessageAttributes: attributes})
	require.NoError(f, err)
}

func (f *fixture) send(q *Queue, m queue.Message) (id string) {
	f.Helper()
	sent := q.Send(f.Context(), []queue.Message{m})[0]
	require.NoError(f, sent.Err)
	return sent.ID
}

func (f *fixture) receive(q *Queue) *queue.Delivery { return f.receiveFor(q, time.Hour) }

func (f *fixture) receiveFor(q *Queue, lease time.Duration) *queue.Delivery {
	f.Helper()
	return f.receiveOneOf(q, 1, lease)
}

func (f *fixture) receiveOneOf(q *Queue, count int, lease time.Duration) *queue.Delivery {
	f.Helper()
	for range 30 {
		deliveries, err := q.Receive(f.Context(), queue.Request{Max: count, Lease: lease, Wait: 2 * time.Second})
		require.NoError(f, err)
		if len(deliveries) > 0 {
			require.Len(f, deliveries, 1)
			return deliveries[0]
		}
	}
	require.FailNow(f, "no message came")
	return nil
}

// sendGroup sends count jobs of a group, and returns their IDs.
func (f *fixture) sendGroup(q *Queue, group string, count int) (ids []string) {
	f.Helper()
	for _, sent := range q.Send(f.Context(), slices.Repeat([]queue.Message{{Body: []byte(hello), Group: group}}, count)) {
		require.NoError(f, sent.Err)
		ids = append(ids, sent.ID)
	}
	return ids
}

// receiveBatch asks for a full batch, of which one job is to be handed out.
func (f *fixture) receiveBatch(q *Queue, lease time.Duration) *queue.Delivery {
	f.Helper()
	return f.receiveOneOf(q, maxBatch, lease)
}

func (f *fixture) try(q *Queue, s queue.Settlement) error {
	return q.Settle(f.Context(), []queue.Settlement{s})[0]
}

func (f *fixture) settle(q *Queue, s queue.Settlement) {
	f.Helper()
	require.NoError(f, f.try(q, s))
}

func ack(d *queue.Delivery) queue.Settlement { return queue.Settlement{Delivery: d, Action: queue.Ack} }

// failure releases d with one more failure.
func failure(d *queue.Delivery, delay time.Duration) queue.Settlement {
	return queue.Settlement{Delivery: d, Action: queue.Release, Delay: delay, History: queue.History{Failures: d.Failures + 1}}
}

func bury(d *queue.Delivery) queue.Settlement {
	return queue.Settlement{Delivery: d, Action: queue.Bury, Cause: queue.Cause{Job: "HelloWho", Class: queue.FailedJob, Reason: "boom"}}
}

func (f *fixture) dead(q *Queue) (letters []queue.DeadLetter) {
	f.Helper()
	for letter, err := range queue.ListDead(f.Context(), q, queue.DeadFilter{}) {
		require.NoError(f, err)
		letters = append(letters, letter)
	}
	return letters
}

func (f *fixture) redriveOne(q *Queue) {
	f.Helper()
	moved, err := queue.Redrive(f.Context(), q, queue.DeadFilter{})
	require.NoError(f, err)
	require.Equal(f, 1, moved)
}

// raw is the message as the service delivered it.
func raw(d *queue.Delivery) *types.Message { return receiptOf(d).message }

func attribute(dataType, value string) types.MessageAttributeValue {
	return types.MessageAttributeValue{DataType: &dataType, StringValue: &value}
}

func requireRefusal(t *testing.T, err error, mentions string) {
	t.Helper()
	require.ErrorContains(t, err, mentions)
	assert.True(t, queue.IsPermanent(err), "%v", err)
	assert.NotContains(t, err.Error(), "\n")
}
