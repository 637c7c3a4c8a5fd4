package azqueue

import (
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
)

// openEditing lets edit change each reply's headers and body.
func (f *fixture) openEditing(edit func(r *http.Request, header http.Header, body string) string) *Queue {
	return f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		reply := httptest.NewRecorder()
		server.ServeHTTP(reply, r)
		maps.Copy(w.Header(), reply.Header())
		w.Header().Del("Content-Length")
		body := edit(r, w.Header(), reply.Body.String())
		w.WriteHeader(reply.Code)
		_, _ = io.WriteString(w, body)
	})
}

func TestReplyWithNoListIsNotAnEmptyQueue(t *testing.T) {
	t.Parallel()
	for _, body := range []string{"", "<html><body>Sign in to use this network</body></html>"} {
		f := newFixture(t)
		f.put(f.live, hello)
		f.put(f.poison, hello)
		var garbled atomic.Bool
		q := f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if strings.HasSuffix(r.URL.Path, "/messages") && garbled.Swap(false) {
				_, _ = io.WriteString(w, body)
				return
			}
			server.ServeHTTP(w, r)
		})
		garbled.Store(true)
		_, err := q.Receive(t.Context(), queue.Request{Max: 1, Lease: time.Minute})
		requirePassingFault(t, err)

		garbled.Store(true)
		assert.Len(t, f.dead(q), 1)
		garbled.Store(true)
		messages, err := q.Peek(t.Context(), 1)
		require.NoError(t, err)
		assert.Len(t, messages, 1)
	}
}

// Deleting a message with no ID would clear the queue, and renewing one with no text would erase it.
func TestMessageThatLacksAPartIsNotDelivered(t *testing.T) {
	for _, part := range []string{"MessageId", "PopReceipt", "MessageText"} {
		t.Run(part, func(t *testing.T) {
			f := parallelFixture(t)
			f.put(f.live, hello)
			q := f.openEditing(func(_ *http.Request, _ http.Header, body string) string {
				return regexp.MustCompile("<"+part+">.*</"+part+">").ReplaceAllString(body, "")
			})
			deliveries, err := q.Receive(t.Context(), queue.Request{Max: 1, Lease: time.Minute})
			assert.Empty(t, deliveries)
			requirePassingFault(t, err)
		})
	}
}

func TestEmptyMessageOfAnotherProgramIsDelivered(t *testing.T) {
	f := parallelFixture(t)
	f.put(f.live, "")
	assert.Empty(t, f.receive(f.open()).Body)
}

func TestMissingHeadersAreNotGuessed(t *testing.T) {
	f := parallelFixture(t)
	f.put(f.live, hello, 600)
	f.put(f.poison, hello)
	q := f.openEditing(func(_ *http.Request, header http.Header, body string) string {
		header.Del("x-ms-approximate-messages-count")
		header["Date"] = nil
		return body
	})
	counts, err := q.Counts(t.Context())
	require.NoError(t, err)
	assert.Zero(t, counts)
	assert.NotZero(t, f.receive(q).Expires)
}

// A refusal would make the producer delete the payload of a job that is on the queue.
func TestSendWhoseReplyIsCutShortIsNotARefusal(t *testing.T) {
	f := parallelFixture(t)
	q := f.openEditing(func(r *http.Request, header http.Header, body string) string {
		if r.Method == http.MethodPost {
			header.Set("Content-Length", "10000")
		}
		return body
	})
	requirePassingFault(t, q.Send(t.Context(), []queue.Message{{Body: []byte(hello)}})[0].Err)
	assert.Equal(t, 1, f.count(f.live))
}

func TestWrappedJobKeepsOneIDThroughARepeatedSend(t *testing.T) {
	f := parallelFixture(t)
	var lost atomic.Bool
	q := f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPost && !lost.Swap(true) {
			server.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		server.ServeHTTP(w, r)
	})
	id, err := producer.New(q, nil).Enqueue(t.Context(), job.Descriptor{Job: "HelloWho"}, producer.TTL(time.Hour))
	require.NoError(t, err)
	assert.Equal(t, []string{id, id}, []string{f.receive(q).ID, f.receive(q).ID})
}

func TestAccountThatLacksTheNewestAPIVersionsIsServed(t *testing.T) {
	f := parallelFixture(t)
	q := f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Header.Get("x-ms-version") > "2025" {
			refuse(w, http.StatusBadRequest, "InvalidHeaderValue")
			return
		}
		server.ServeHTTP(w, r)
	})
	f.send(q, queue.Message{Body: []byte(hello)})
	f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Bury})
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) Do(r *http.Request) (*http.Response, error) { return f(r) }

// standIn returns options whose client answers each request with success, unless look fails it.
func standIn(t *testing.T, look func(*http.Request) error) *Options {
	transport := transportFunc(func(r *http.Request) (*http.Response, error) {
		if err := look(r); err != nil {
			return nil, err
		}
		status := map[string]int{http.MethodGet: http.StatusOK, http.MethodDelete: http.StatusNoContent}[r.Method]
		return &http.Response{StatusCode: status, Body: http.NoBody, Request: r}, nil
	})
	client, err := sdk.NewServiceClientWithNoCredential("http://127.0.0.1", &sdk.ClientOptions{
		ClientOptions: azcore.ClientOptions{Transport: transport, Retry: policy.RetryOptions{MaxRetries: -1}},
	})
	require.NoError(t, err)
	return &Options{Client: client}
}

func TestOpenWaitsForAResolverButNotForEver(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		up := time.Now().Add(2 * time.Second)
		options := standIn(t, func(*http.Request) error {
			if time.Now().Before(up) {
				return &net.DNSError{Name: "acme.queue.test", IsNotFound: true}
			}
			return nil
		})
		q, err := Open(t.Context(), "jobs", options)
		require.NoError(t, err)
		require.NoError(t, q.Close())

		up = time.Now().Add(time.Hour)
		_, err = Open(t.Context(), "jobs", options)
		requireRefusal(t, err, "check the account's name")
	})
}

func TestPurgeOutwaitsTheServicesOwnTimeout(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q, err := Open(t.Context(), "jobs", standIn(t, func(r *http.Request) error {
			if r.Method == http.MethodDelete {
				time.Sleep(31 * time.Second)
			}
			return r.Context().Err()
		}))
		require.NoError(t, err)
		defer q.Close()
		assert.NoError(t, q.Purge(t.Context()))
	})
}

func TestWalkWaitsForLettersThatAnotherWalkHides(t *testing.T) {
	f := parallelFixture(t)
	f.put(f.poison, hello)
	other := f.open()
	held, err := steps{other}.ReceiveDead(t.Context())
	require.NoError(t, err)

	var receives atomic.Int32
	f.redriveOne(f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.URL.Query().Has("numofmessages") && receives.Add(1) == 2 {
			assert.NoError(t, steps{other}.Hide(t.Context(), []queue.Settlement{{Delivery: held[0].Delivery}})[0])
		}
		server.ServeHTTP(w, r)
	}))
}

func TestWalkNeedsNoRightToCount(t *testing.T) {
	f := parallelFixture(t)
	f.put(f.poison, hello)
	f.redriveOne(f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.URL.Query().Get("comp") == "metadata" {
			refuse(w, http.StatusForbidden, "AuthorizationPermissionMismatch")
			return
		}
		server.ServeHTTP(w, r)
	}))
}
