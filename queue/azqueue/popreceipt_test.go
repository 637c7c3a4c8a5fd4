package azqueue

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/queue"
)

// stall holds up the first Update Message, and makes its caller give up.
type stall struct {
	// applied lets the update reach the service, so that only its reply is late.
	applied bool
	// staleCode, unless empty, replaces Azurite's way of refusing a stale receipt with a 404.
	staleCode string

	giveUp  context.CancelFunc
	stalled atomic.Bool
	// refused is closed when the service first refuses a receipt, which lets the late reply go.
	refused  chan struct{}
	refusals atomic.Int32
	// dropped is closed if the driver hangs up on the update.
	dropped chan struct{}
}

// open returns a queue behind the stall, and the context for the call that is to be held up.
func (s *stall) open(f *fixture) (*Queue, context.Context) {
	var impatient context.Context
	impatient, s.giveUp = context.WithCancel(f.Context())
	s.refused, s.dropped = make(chan struct{}), make(chan struct{})
	return f.openThrough(s.intercept), impatient
}

func (s *stall) intercept(w http.ResponseWriter, r *http.Request, server http.Handler) {
	reply := httptest.NewRecorder()
	first := r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/messages/") && !s.stalled.Swap(true)
	if !first || s.applied {
		server.ServeHTTP(reply, r)
	}
	if first {
		_, _ = io.Copy(io.Discard, r.Body) // the server notices a hang-up only after the body
		s.giveUp()
		select {
		case <-s.refused:
		case <-r.Context().Done():
			close(s.dropped)
			return
		}
	}
	if reply.Header().Get("x-ms-error-code") == "PopReceiptMismatch" {
		if s.refusals.Add(1) == 1 {
			defer close(s.refused)
			defer w.(http.Flusher).Flush()
		}
		if s.staleCode != "" {
			w.Header().Set("Content-Length", "0")
			refuse(w, http.StatusNotFound, s.staleCode)
			return
		}
	}
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = reply.Body.WriteTo(w)
}

func requirePassingFault(t *testing.T, err error) {
	t.Helper()
	require.Error(t, err)
	require.False(t, queue.IsPermanent(err), "%v", err)
}

func TestLeaseOutlastsAnUpdateThatWasGivenUp(t *testing.T) {
	bury := func(d *queue.Delivery) queue.Settlement {
		return queue.Settlement{Delivery: d, Action: queue.Bury, Cause: queue.Cause{Class: queue.FailedJob}}
	}
	for name, run := range map[string]func(*fixture, *Queue, context.Context){
		"renewal, then another": func(f *fixture, q *Queue, impatient context.Context) {
			d := []*queue.Delivery{f.receive(q)}
			requirePassingFault(f.T, q.Extend(impatient, d)[0])
			require.NoError(f, q.Extend(f.Context(), d)[0])
			f.settle(q, queue.Settlement{Delivery: d[0], Action: queue.Ack})
		},
		"renewal, then the acknowledgement": func(f *fixture, q *Queue, impatient context.Context) {
			d := f.receive(q)
			requirePassingFault(f.T, q.Extend(impatient, []*queue.Delivery{d})[0])
			f.settle(q, queue.Settlement{Delivery: d, Action: queue.Ack})
		},
		"start of a settlement": func(f *fixture, q *Queue, impatient context.Context) {
			s := bury(f.receive(q))
			requirePassingFault(f.T, q.Settle(impatient, []queue.Settlement{s})[0])
			f.settle(q, s)
			assert.Equal(f, 1, f.count(f.poison))
		},
		"renewal in a walk": func(f *fixture, q *Queue, impatient context.Context) {
			require.NoError(f, q.Purge(f.Context()))
			f.put(f.poison, hello)
			letters, err := steps{q}.ReceiveDead(f.Context())
			require.NoError(f, err)
			d := letters[0].Delivery
			requirePassingFault(f.T, steps{q}.Hide(impatient, []queue.Settlement{{Delivery: d, Delay: d.Lease}})[0])
			require.NoError(f, steps{q}.Hide(f.Context(), []queue.Settlement{{Delivery: d}})[0])
			assert.Equal(f, hello, *f.only(f.poison).MessageText)
		},
	} {
		for fault, s := range map[string]*stall{
			"late reply":                {applied: true},
			"late reply, refused a 404": {applied: true, staleCode: "MessageNotFound"},
			"never arrived":             {},
		} {
			t.Run(name+"/"+fault, func(t *testing.T) {
				f := parallelFixture(t)
				q, impatient := s.open(f)
				f.send(q, queue.Message{Body: []byte(hello)})
				run(f, q, impatient)
				assert.Zero(t, f.count(f.live))
				if !s.applied {
					<-s.dropped // once its receipt is spent, it is of no use
				}
			})
		}
	}
}

func TestCloseEndsAnUpdateThatHangs(t *testing.T) {
	f := parallelFixture(t)
	var s stall
	q, impatient := s.open(f)
	f.send(q, queue.Message{Body: []byte(hello)})
	d := f.receive(q)
	requirePassingFault(t, q.Extend(impatient, []*queue.Delivery{d})[0])
	require.NoError(t, q.Close())
	<-s.dropped
	assert.ErrorIs(t, steps{q}.Hide(t.Context(), []queue.Settlement{{Delivery: d}})[0], queue.ErrClosed)
}

func TestLeaseIsLostWithTheReplyToAnUpdate(t *testing.T) {
	f := parallelFixture(t)
	var cut atomic.Bool
	q := f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && cut.Swap(false) {
			server.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		server.ServeHTTP(w, r)
	})
	f.send(q, queue.Message{Body: []byte(hello)})
	d := []*queue.Delivery{f.receive(q)}
	cut.Store(true)
	requirePassingFault(t, q.Extend(t.Context(), d)[0])
	assert.ErrorIs(t, q.Extend(t.Context(), d)[0], queue.ErrLeaseLost)
	assert.Equal(t, 1, f.count(f.live))
}
