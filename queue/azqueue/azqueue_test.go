package azqueue

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/queue"
)

func TestPlainJobIsSentBareAndNeverExpires(t *testing.T) {
	for plain, want := range map[bool]string{false: b64(hello), true: hello} {
		t.Run(fmt.Sprint("plain=", plain), func(t *testing.T) {
			f := parallelFixture(t)
			options := f.options()
			options.PlainText = plain
			id := f.send(f.openWith(options), queue.Message{Body: []byte(hello)})
			m := f.only(f.live)
			assert.Equal(t, want, *m.MessageText)
			assert.Equal(t, id, *m.MessageID)
			assert.Equal(t, 9999, m.ExpirationTime.Year())
		})
	}
}

func TestAnyBodyArrivesAsSent(t *testing.T) {
	bodies := []string{
		"", "abcd", b64(hello), "a\r\nb", " padded\n", "\x00\x01", "\xff\xfe", "\uFFFE", "<&>\"' 😀\ta\nb",
		"millrace:v=1&id=forged\n\n" + hello, strings.Repeat(`"`, 40_000),
	}
	for _, plain := range []bool{false, true} {
		t.Run(fmt.Sprint("plain=", plain), func(t *testing.T) {
			f := parallelFixture(t)
			options := f.options()
			options.PlainText = plain
			q := f.openWith(options)
			for _, body := range bodies {
				id := f.send(q, queue.Message{Body: []byte(body)})
				for _, action := range []queue.Action{queue.Release, queue.Ack} {
					d := f.receive(q)
					require.Equal(t, body, string(d.Body))
					require.Equal(t, id, d.ID)
					f.settle(q, queue.Settlement{Delivery: d, Action: action})
				}
			}
		})
	}
}

func TestDelaysAreRoundedUpAndCapped(t *testing.T) {
	f := parallelFixture(t)
	var asked atomic.Pointer[url.Values]
	q := f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPost {
			asked.Store(new(r.URL.Query()))
		}
		server.ServeHTTP(w, r)
	})
	f.send(q, queue.Message{Body: []byte(hello)})
	f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Release, Delay: time.Hour + time.Millisecond})
	assert.Equal(t, url.Values{"visibilitytimeout": {"3601"}, "messagettl": {"-1"}}, *asked.Load())

	f.send(q, queue.Message{Body: []byte(hello), NotBefore: time.Now().AddDate(300, 0, 0)})
	assert.Equal(t, url.Values{"visibilitytimeout": {"604800"}, "messagettl": {"-1"}}, *asked.Load())
}

func TestRenewalKeepsTheTextAndFollowsTheReceipt(t *testing.T) {
	f := parallelFixture(t)
	const text = `{"Job":"A<&>","Properties":{"N":1234567890123456789}}`
	f.put(f.live, text)
	q := f.open()
	d := f.receive(q)
	for range 3 {
		require.NoError(t, q.Extend(t.Context(), []*queue.Delivery{d})[0])
	}
	f.settle(q, queue.Settlement{Delivery: d, Action: queue.Bounce})
	assert.Equal(t, text, *f.only(f.live).MessageText)

	d = f.receive(q)
	require.NoError(t, q.Extend(t.Context(), []*queue.Delivery{d})[0])
	f.settle(q, queue.Settlement{Delivery: d, Action: queue.Bury, Cause: queue.Cause{Class: queue.FailedJob}})
	assert.Zero(t, f.count(f.live))
	assert.Equal(t, 9999, f.only(f.poison).ExpirationTime.Year())
}

func TestBareMessageBouncesInPlaceUntilItIsWrapped(t *testing.T) {
	f := parallelFixture(t)
	f.put(f.live, b64(hello))
	id := *f.only(f.live).MessageID
	q := f.open()
	for i := range 3 {
		d := f.receive(q)
		assert.Equal(t, []int{i, 0, 0}, []int{d.Uncounted, d.Bounces, d.LostLeases})
		assert.False(t, d.InPlace)
		assert.Zero(t, d.Expires)
		f.settle(q, queue.Settlement{Delivery: d, Action: queue.Bounce, History: queue.History{Bounces: i + 1}})
		m := f.only(f.live)
		assert.Equal(t, []string{id, b64(hello)}, []string{*m.MessageID, *m.MessageText})
	}

	bare := f.receive(q)
	f.settle(q, queue.Settlement{Delivery: bare, Action: queue.Release, History: queue.History{Bounces: 3}})
	assert.Equal(t, b64(fmt.Sprintf("millrace:v=1&b=3&enq=%d&id=%s\n\n%s", bare.Enqueued.UnixMilli(), id, hello)), *f.only(f.live).MessageText)
	f.receiveFor(q, time.Second) // and never settled
	d := f.receive(q)
	assert.Equal(t, queue.History{Bounces: 3, LostLeases: 1}, d.History)
	assert.Zero(t, d.Uncounted)
}

func TestBounceNearTheDefaultExpiryCopiesTheTextUnchanged(t *testing.T) {
	f := parallelFixture(t)
	f.put(f.live, hello)
	q := f.open()
	d := f.receive(q)
	receiptOf(d).expiresAt = time.Now().Add(time.Hour) // as it would be a week later
	f.settle(q, queue.Settlement{Delivery: d, Action: queue.Bounce})
	m := f.only(f.live)
	assert.Equal(t, hello, *m.MessageText)
	assert.Equal(t, 9999, m.ExpirationTime.Year())
}

func TestAnotherProgramsLifetimeIsHonoured(t *testing.T) {
	f := parallelFixture(t)
	f.put(f.live, hello, 600)
	var hidden atomic.Pointer[string]
	q := f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut {
			hidden.Store(new(r.URL.Query().Get("visibilitytimeout")))
		}
		server.ServeHTTP(w, r)
	})
	d := f.receiveFor(q, time.Minute)
	assert.WithinDuration(t, d.Enqueued.Add(10*time.Minute), d.Expires, time.Minute)

	d.Lease = time.Hour
	require.NoError(t, q.Extend(t.Context(), []*queue.Delivery{d})[0])
	assert.Regexp(t, `^5\d\d$`, *hidden.Load(), "Azure refuses to hide a message past its expiry")

	f.settle(q, queue.Settlement{Delivery: d, Action: queue.Release})
	assert.Equal(t, d.Expires.UnixMilli(), f.receive(q).Expires.UnixMilli())
}

func TestForeignMessageWithoutRoomIsNeverChanged(t *testing.T) {
	f := parallelFixture(t)
	text := b64(fmt.Sprintf("%-49152s", hello))
	f.put(f.live, text)
	q := f.open()
	f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Release, History: queue.History{Failures: 1}})
	d := f.receive(q)
	assert.True(t, d.InPlace)
	assert.Equal(t, 1, d.Uncounted)

	f.settle(q, queue.Settlement{Delivery: d, Action: queue.Bury, Cause: queue.Cause{Class: queue.FailedJob, Reason: "boom"}})
	assert.Equal(t, text, *f.only(f.poison).MessageText)
	f.redriveOne(q)
	assert.Equal(t, text, *f.only(f.live).MessageText)
}

func TestLargeForeignTextIsWrappedWithoutGrowing(t *testing.T) {
	f := parallelFixture(t)
	body := "{" + strings.Repeat("x", 60_000) + "}"
	f.put(f.live, body)
	q := f.open()
	f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Release, History: queue.History{Failures: 1}})
	d := f.receive(q)
	assert.Equal(t, 1, d.Failures)
	assert.Equal(t, body, string(d.Body))
}

func TestRedriveGivesAnotherProgramItsBytesBack(t *testing.T) {
	f := parallelFixture(t)
	q := f.open()
	for text, class := range map[string]queue.Class{
		"not a job": queue.BadMessage, b64("\xff\x00"): queue.BadMessage, "millrace:v=2\n\n{}": queue.BadMessage,
		hello: queue.UnknownJob, b64(hello): queue.UnknownJob, b64("{}") + "\n" + b64("{}"): queue.BadMessage,
	} {
		f.put(f.live, text, neverExpire)
		cause := queue.Cause{Class: class, Reason: "it is\nno use"}
		f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Bury, Cause: cause})
		assert.Equal(t, cause, f.dead(q)[0].Cause)
		f.redriveOne(q)
		assert.Equal(t, text, *f.only(f.live).MessageText)
		assert.Zero(t, f.count(f.poison))
		require.NoError(t, q.Purge(t.Context()))
	}
}

func TestRedriveKeepsTheIDOfAJobThatRanOrWasWrapped(t *testing.T) {
	f := parallelFixture(t)
	q := f.open()
	for _, c := range []struct {
		text  string
		class queue.Class
	}{{hello, queue.FailedJob}, {hello, queue.LostLeases}, {"millrace:v=1\n\n" + hello, queue.UnknownJob}} {
		f.put(f.live, c.text) // with the default lifetime, as another program sends
		d := f.receive(q)
		f.settle(q, queue.Settlement{Delivery: d, Action: queue.Bury, Cause: queue.Cause{Class: c.class}})
		f.redriveOne(q)
		again := f.receive(q)
		assert.Equal(t, []string{d.ID, hello}, []string{again.ID, string(again.Body)}, c.class)
	}
}

func TestWaitInPlacePastSevenDaysIsLogged(t *testing.T) {
	f := parallelFixture(t)
	var log strings.Builder
	options := f.options()
	options.Logger = slog.New(slog.NewTextHandler(&log, nil))
	q := f.openWith(options)
	f.put(f.live, hello, neverExpire)
	f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Release, Delay: 2 * maxHidden})
	assert.Empty(t, log.String(), "a wrapper carries the rest of the delay")

	f.put(f.live, b64(fmt.Sprintf("%-49152s", hello)), neverExpire)
	f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Release, Delay: 2 * maxHidden})
	assert.Contains(t, log.String(), "come back early")
	assert.Equal(t, 2, f.count(f.live))
}

func TestPoisonFromAzureFunctions(t *testing.T) {
	f := parallelFixture(t)
	f.put(f.poison, b64(hello))
	q := f.open()
	letters := f.dead(q)
	require.Len(t, letters, 1)
	assert.Equal(t, queue.Cause{Job: "HelloWho", Class: queue.External, Reason: externalReason}, letters[0].Cause)
	assert.Equal(t, hello, string(letters[0].Body))
	assert.Equal(t, *f.only(f.poison).InsertionTime, letters[0].Time)

	f.redriveOne(q)
	m := f.only(f.live)
	assert.Equal(t, b64(hello), *m.MessageText)
	assert.Equal(t, 9999, m.ExpirationTime.Year())
}

func TestDeadLetterMovedBackByAnotherToolStartsAfresh(t *testing.T) {
	f := parallelFixture(t)
	q := f.open()
	id := f.send(q, queue.Message{Body: []byte(hello)})
	f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Bury, History: queue.History{Failures: 10}, Cause: queue.Cause{Class: queue.FailedJob}})
	f.put(f.live, *f.only(f.poison).MessageText)
	d := f.receive(q)
	assert.Equal(t, id, d.ID)
	assert.Zero(t, d.History)
}

func TestMoveWritesOneCopyThoughItsDeleteFails(t *testing.T) {
	f := parallelFixture(t)
	var deletes atomic.Int32
	q := f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method != http.MethodDelete {
			server.ServeHTTP(w, r)
			return
		}
		switch deletes.Add(1) {
		case 1:
			refuse(w, http.StatusServiceUnavailable, "ServerBusy")
		case 2: // done, but the answer is lost
			server.ServeHTTP(httptest.NewRecorder(), r)
			refuse(w, http.StatusInternalServerError, "OperationTimedOut")
		default:
			server.ServeHTTP(w, r)
		}
	})
	f.send(q, queue.Message{Body: []byte(hello)})
	s := queue.Settlement{Delivery: f.receive(q), Action: queue.Bury, Cause: queue.Cause{Class: queue.FailedJob}}
	for attempt := range 2 {
		err := f.try(q, s)
		require.Error(t, err)
		assert.False(t, queue.IsPermanent(err))
		assert.EqualValues(t, attempt+1, deletes.Load(), "the SDK must not retry")
	}
	f.settle(q, s)
	assert.Equal(t, []int{0, 1}, []int{f.count(f.live), f.count(f.poison)})
}

func TestStaleLeaseWritesNoCopy(t *testing.T) {
	f := parallelFixture(t)
	q := f.open()
	f.send(q, queue.Message{Body: []byte(hello)})
	stale := f.receiveFor(q, time.Second)
	f.receive(q)
	for _, action := range []queue.Action{queue.Release, queue.Bounce, queue.Bury, queue.Ack} {
		assert.ErrorIs(t, f.try(q, queue.Settlement{Delivery: stale, Action: action}), queue.ErrLeaseLost)
	}
	assert.Equal(t, 1, f.count(f.live))
	assert.False(t, f.exists(f.poison))
}

func TestCancelledReceiveReturnsWhatItTook(t *testing.T) {
	f := parallelFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	q := f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		server.ServeHTTP(w, r)
		if r.URL.Query().Has("numofmessages") {
			cancel() // the answer is still in the proxy's buffer
		}
	})
	f.send(q, queue.Message{Body: []byte(hello)})
	deliveries, err := q.Receive(ctx, queue.Request{Max: 32, Lease: time.Minute})
	require.NoError(t, err)
	assert.Len(t, deliveries, 1)
}

func TestRefusedSends(t *testing.T) {
	f := parallelFixture(t)
	results := f.open().Send(t.Context(), []queue.Message{
		{Body: []byte(hello), Group: "a"}, {Body: make([]byte, 49_152)}, {Body: make([]byte, 48_700)},
	})
	assert.ErrorIs(t, results[0].Err, queue.ErrUnsupported)
	assert.ErrorIs(t, results[1].Err, queue.ErrTooLarge)
	assert.NoError(t, results[2].Err)
	assert.Equal(t, 1, f.count(f.live))
}

func TestPurgeAsksAgainAfterATimeout(t *testing.T) {
	f := parallelFixture(t)
	var timedOut atomic.Bool
	q := f.openThrough(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodDelete && !timedOut.Swap(true) {
			refuse(w, http.StatusInternalServerError, "OperationTimedOut")
			return
		}
		server.ServeHTTP(w, r)
	})
	f.send(q, queue.Message{Body: []byte(hello), NotBefore: time.Now().Add(time.Hour)})
	require.NoError(t, q.Purge(t.Context()))
	assert.Zero(t, f.count(f.live))
}
