package payload_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"path/filepath"
	"sort"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	sqssdk "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/testserver"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/payload/azblob"
	"github.com/millrace/millrace/payload/file"
	"github.com/millrace/millrace/payload/s3"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/azqueue"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/queue/servicebus"
	"github.com/millrace/millrace/queue/sqlite"
	"github.com/millrace/millrace/queue/sqs"
	"github.com/millrace/millrace/strategy"
)

type backEnd interface {
	queue.Queue
	queue.Admin
}

func newName() string { return "test-" + strings.ToLower(rand.Text()) }

// closing checks that something opened, and closes it when the test ends.
func closing[T interface{ Close() error }](opened T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, opened.Close()) })
		return opened
	}
}

func awsConfig(endpoint string) *aws.Config {
	a := testserver.AWS()
	return &aws.Config{Region: a.Region, BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider(a.AccessKeyID, a.SecretAccessKey, a.SessionToken)}
}

func openSQS(t *testing.T, name string) backEnd {
	return closing(sqs.Open(t.Context(), name, &sqs.Options{Config: awsConfig(testserver.SQS(t)), Poll: 2 * time.Second}))(t)
}

func openServiceBus(t *testing.T, name, subscription string) backEnd {
	return closing(servicebus.Open(t.Context(), name, &servicebus.Options{ConnectionString: testserver.ServiceBus(t), Subscription: subscription}))(t)
}

var backEnds = map[string]func(*testing.T) backEnd{
	"memory": func(*testing.T) backEnd { return memory.New() },
	"sqlite": func(t *testing.T) backEnd {
		return closing(sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "jobs.db"), nil))(t)
	},
	"azqueue": func(t *testing.T) backEnd {
		return closing(azqueue.Open(t.Context(), newName(), &azqueue.Options{ConnectionString: testserver.Azurite(t)}))(t)
	},
	"servicebus": func(t *testing.T) backEnd { return openServiceBus(t, newName(), "") },
	"sqs":        func(t *testing.T) backEnd { return openSQS(t, newName()) },
}

var stores = map[string]func(*testing.T) payload.Store{
	"file": func(t *testing.T) payload.Store {
		store, err := file.Open(t.TempDir())
		require.NoError(t, err)
		return store
	},
	"azblob": func(t *testing.T) payload.Store {
		return closing(azblob.Open(t.Context(), newName(), &azblob.Options{ConnectionString: testserver.Azurite(t)}))(t)
	},
	"s3": func(t *testing.T) payload.Store {
		return closing(s3.Open(t.Context(), "payloads", &s3.Options{Config: awsConfig(testserver.S3(t))}))(t)
	},
}

// runAll drains q, and checks that exactly the texts ran, each after failing so many times.
func runAll(t *testing.T, q queue.Queue, payloads *payload.Options, failures int, texts ...string) {
	t.Helper()
	var mu sync.Mutex
	var want, got [][32]byte
	for _, text := range texts {
		want = append(want, digest(text))
	}
	jobs := registry(func(ctx context.Context, b Blob) error {
		if info, _ := job.InfoFrom(ctx); info.Attempt <= failures {
			return errors.New("no luck")
		}
		mu.Lock()
		defer mu.Unlock()
		got = append(got, digest(b.Text))
		return nil
	})
	options := &consumer.Options{Payloads: payloads, FailedJob: behavior.Requeue(strategy.None()), Logger: slog.New(slog.DiscardHandler)}
	require.NoError(t, consumer.New(q, jobs, options).Drain(t.Context()))
	require.ElementsMatch(t, want, got)
}

func enqueueAll(t *testing.T, q queue.Queue, payloads *payload.Options, texts ...string) {
	t.Helper()
	var jobs []job.Job
	for _, text := range texts {
		jobs = append(jobs, Blob{Text: text})
	}
	_, err := producer.New(q, &producer.Options{Payloads: payloads}).EnqueueAll(t.Context(), jobs)
	require.NoError(t, err)
}

func TestFiftyMegabytesOnEachBackEnd(t *testing.T) {
	text := noise(50_000_000)
	for name, store := range map[string]string{"memory": "", "sqlite": "", "azqueue": "file", "servicebus": "azblob", "sqs": "s3"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q, payloads := backEnds[name](t), &payload.Options{}
			if store != "" {
				payloads.Store = stores[store](t)
			}
			enqueueAll(t, q, payloads, text)
			runAll(t, q, payloads, 0, text)
		})
	}
}

func TestSizesOnBothSidesOfEachLimitSurviveARetry(t *testing.T) {
	for _, name := range []string{"azqueue", "servicebus", "sqs"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := backEnds[name](t)
			most := q.Limits().MessageBytes
			text := noise(2 * most)
			// firstTo finds the shortest text whose message, packed with no store, meets the condition.
			firstTo := func(meets func(*queue.Message, error) bool) int {
				return sort.Search(len(text), func(size int) bool {
					m := &queue.Message{Body: []byte(descriptor(text[:size]))}
					return meets(m, (&payload.Options{}).Pack(t.Context(), q, m))
				})
			}
			compressed := firstTo(func(m *queue.Message, err error) bool { return err != nil || m.Body[0] != '{' })
			stored := firstTo(func(_ *queue.Message, err error) bool { return err != nil })
			require.InDelta(t, most, q.Size(&queue.Message{Body: []byte(descriptor(text[:compressed-1]))}), 3)

			texts := []string{text[:compressed-1], text[:compressed], strings.Repeat("x", compressed), text[:stored-1], text[:stored], text[:most], text[:most+1]}
			payloads := &payload.Options{Store: newFakeStore()}
			enqueueAll(t, q, payloads, texts...)
			runAll(t, q, payloads, 1, texts...)
		})
	}
}

func TestEveryPairingRetriesDeadLettersAndCleansUp(t *testing.T) {
	for name, openQueue := range backEnds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var pairings sync.WaitGroup // they mostly wait, so more run at once than t.Parallel allows
			for storeName, openStore := range stores {
				pairings.Go(func() {
					t.Run(storeName, func(t *testing.T) {
						q, store := openQueue(t), openStore(t)
						payloads := &payload.Options{Store: store, OffloadIf: payload.Always(), Name: func(*queue.Message) string { return "gone" }}
						enqueueAll(t, q, payloads, "first")
						require.NoError(t, store.Delete(t.Context(), "gone"))
						payloads.Name = func(*queue.Message) string { return "tenant/kept" }
						enqueueAll(t, q, payloads, "second")

						runAll(t, q, payloads, 1, "second")
						dead := deadLetters(t, q)
						require.Len(t, dead, 1)
						require.Equal(t, queue.BadMessage, dead[0].Class)
						require.Contains(t, dead[0].Reason, `"gone" is missing`)
						require.True(t, payloads.Owns(&dead[0].Message))

						body, _, err := store.Get(t.Context(), "tenant/kept")
						if name == "servicebus" {
							require.NoError(t, err)
							require.NoError(t, body.Close())
						} else {
							require.ErrorIs(t, err, payload.ErrNotFound)
						}
					})
				})
			}
			pairings.Wait()
		})
	}
}

func TestAClaimCheckFansOutToTwoSubscriptions(t *testing.T) {
	t.Parallel()
	topic, text := newName(), noise(400_000)
	first, second := openServiceBus(t, topic, "first"), openServiceBus(t, topic, "second")
	payloads := &payload.Options{Store: stores["azblob"](t)}
	enqueueAll(t, first, payloads, text)
	runAll(t, first, payloads, 0, text)
	runAll(t, second, payloads, 0, text)
}

func TestThePluginsFormInBothDirections(t *testing.T) {
	t.Parallel()
	name := newName()
	q, store := openServiceBus(t, name, ""), newFakeStore()
	payloads := &payload.Options{Store: store, OffloadIf: payload.Always()}
	client, err := azservicebus.NewClientFromConnectionString(testserver.ServiceBus(t), nil)
	require.NoError(t, err)
	defer client.Close(context.Background())

	enqueueAll(t, q, payloads, "hello")
	receiver, err := client.NewReceiverForQueue(name, nil)
	require.NoError(t, err)
	received, err := receiver.ReceiveMessages(t.Context(), 1, nil)
	require.NoError(t, err)
	require.NoError(t, receiver.CompleteMessage(t.Context(), received[0], nil))
	require.NoError(t, receiver.Close(t.Context()))
	require.Empty(t, received[0].Body)
	require.Equal(t, hello, string(store.data[received[0].ApplicationProperties[keyHeader].(string)]))

	store.data["theirs"] = []byte(descriptor("from the plugin"))
	sender, err := client.NewSender(name, nil)
	require.NoError(t, err)
	require.NoError(t, sender.SendMessage(t.Context(), &azservicebus.Message{ApplicationProperties: map[string]any{keyHeader: "theirs"}}, nil))
	runAll(t, q, payloads, 1, "from the plugin")
}

func TestTheExtendedClientsFormInBothDirections(t *testing.T) {
	t.Parallel()
	name := newName()
	q, store := openSQS(t, name), newFakeStore()
	payloads := &payload.Options{Store: fakeBucket{store}, OffloadIf: payload.Always(), Name: func(*queue.Message) string { return "k" }}
	config := awsConfig(testserver.SQS(t))
	config.HTTPClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	client := sqssdk.NewFromConfig(*config)
	address, err := client.GetQueueUrl(t.Context(), &sqssdk.GetQueueUrlInput{QueueName: &name})
	require.NoError(t, err)

	enqueueAll(t, q, payloads, "hello")
	received, err := client.ReceiveMessage(t.Context(), &sqssdk.ReceiveMessageInput{
		QueueUrl: address.QueueUrl, WaitTimeSeconds: 20, VisibilityTimeout: 600, MessageAttributeNames: []string{"SQSLargePayloadSize"},
	})
	require.NoError(t, err)
	m := received.Messages[0]
	require.Equal(t, `["software.amazon.payloadoffloading.PayloadS3Pointer",{"s3BucketName":"b","s3Key":"k"}]`, *m.Body)
	size := m.MessageAttributes["SQSLargePayloadSize"]
	require.Equal(t, []string{"Number", "44"}, []string{*size.DataType, *size.StringValue})

	_, err = client.SendMessage(t.Context(), &sqssdk.SendMessageInput{QueueUrl: address.QueueUrl, MessageBody: m.Body, MessageAttributes: m.MessageAttributes})
	require.NoError(t, err)
	runAll(t, q, payloads, 1, "hello")
	require.Equal(t, []string{"k"}, store.keys(), "without our checksum, the payload is another library's")
}
