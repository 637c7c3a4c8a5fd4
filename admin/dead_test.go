package admin_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/admin"
	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
)

var all = queue.DeadFilter{}

func TestPurgeDeadDeletesOnlyPayloadsThatNobodyNeeds(t *testing.T) {
	for _, c := range []struct {
		cleanup           payload.Cleanup
		unshared, deleted bool
	}{
		{payload.DeleteUnshared, true, true}, {payload.DeleteUnshared, false, false},
		{payload.DeleteAlways, false, true}, {payload.DeleteNever, true, false},
	} {
		driver := newCloud()
		driver.Limit = func(l *queue.Limits) { l.Unshared = c.unshared }
		q := storing(t, driver)
		q.Payloads().Cleanup = c.cleanup
		enqueue(t, q)
		enqueue(t, q)
		purged, other := deadLetter(t, q, queue.Cause{Job: "A"}), deadLetter(t, q, queue.Cause{Job: "B"})

		result, err := admin.New(q).PurgeDead(t.Context(), queue.DeadFilter{Job: "A"}, nil)
		require.NoError(t, err)
		want := admin.DeadResult{Letters: 1, PayloadsKept: 1}
		if c.deleted {
			want = admin.DeadResult{Letters: 1, PayloadsDeleted: 1}
		}
		require.Equal(t, want, result, "%+v", c)
		require.Equal(t, !c.deleted, stored(t, q, purged), "%+v", c)
		require.True(t, stored(t, q, other))
	}
}

// unconfirmed keeps the letters that it is told to discard, and returns its own results.
type unconfirmed struct {
	queue.Admin
	count int
	err   error
}

func (u unconfirmed) WalkDead(ctx context.Context, filter queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) (int, error) {
	_, err := u.Admin.WalkDead(ctx, filter, func(d queue.DeadLetter) queue.Fate {
		visit(d)
		return queue.Keep
	})
	return u.count, errors.Join(err, u.err)
}

func TestPurgeDeadKeepsPayloadsUnlessEveryLetterIsGone(t *testing.T) {
	for _, walk := range []unconfirmed{{count: 0}, {count: 1, err: errors.New("down")}} {
		driver := newCloud()
		walk.Admin = driver.Admin
		q := storing(t, cloud{driver.Queue, walk})
		enqueue(t, q)
		m := deadLetter(t, q, queue.Cause{})
		result, err := admin.New(q).PurgeDead(t.Context(), all, nil)
		require.ErrorIs(t, err, walk.err)
		require.Equal(t, admin.DeadResult{Letters: walk.count, PayloadsKept: 1}, result)
		require.True(t, stored(t, q, m))
	}
}

type panickingStore struct{ payload.Store }

func (panickingStore) Delete(context.Context, string) error { panic("a bug") }

func TestAStoresPanicIsAnError(t *testing.T) {
	q := storing(t, memory.New())
	q.Payloads().Store = panickingStore{q.Payloads().Store}
	for range 2 {
		enqueue(t, q)
		deadLetter(t, q, queue.Cause{})
	}
	result, err := admin.New(q).PurgeDead(t.Context(), all, nil)
	require.ErrorContains(t, err, "panicked: a bug")
	require.Equal(t, admin.DeadResult{Letters: 2}, result)
}

func TestPurgeDeadFreesTheKeyOfALetterThatTheServiceMade(t *testing.T) {
	q, key := storing(t, newCloud()), producer.Unique{Key: "k"}
	require.True(t, takeKey(t, q, key))
	deadLetter(t, q, queue.Cause{Class: queue.External})
	require.False(t, takeKey(t, q, key))
	_, err := admin.New(q).PurgeDead(t.Context(), all, nil)
	require.NoError(t, err)
	require.True(t, takeKey(t, q, key))
}

func TestPurgeDeadNeedsNoStateForAKeyWithAWindow(t *testing.T) {
	driver := newCloud()
	require.True(t, takeKey(t, storing(t, driver), producer.Unique{Key: "k", Window: time.Hour}))
	deadLetter(t, driver, queue.Cause{Class: queue.External})
	var log strings.Builder
	a := admin.New(driver)
	a.Logger = slog.New(slog.NewTextHandler(&log, nil))
	result, err := a.PurgeDead(t.Context(), all, nil)
	require.NoError(t, err)
	require.Equal(t, 1, result.Letters)
	require.Empty(t, log.String())
}

func TestLettersThatConfirmLeavesDoNotCountTowardsTheRate(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := memory.New()
		for range 30 {
			enqueue(t, q)
			deadLetter(t, q, queue.Cause{})
		}
		asked, start := 0, time.Now()
		everyTenth := func(queue.DeadLetter) bool { asked++; return asked%10 == 0 }
		result, err := admin.New(q).Redrive(t.Context(), all, &admin.DeadOptions{Rate: 1, Confirm: everyTenth})
		require.NoError(t, err)
		require.Equal(t, 3, result.Letters)
		require.Equal(t, 2*time.Second, time.Since(start))
	})
}

func TestACustomCompressorNamesTheLettersThatTheServiceMade(t *testing.T) {
	q := millrace.With(newCloud(), &millrace.Options{Payloads: &payload.Options{Compressor: deflate{}, CompressIf: payload.Always()}})
	for _, cause := range []queue.Cause{{Class: queue.External}, {Job: "Other", Class: queue.FailedJob}} {
		enqueue(t, q)
		deadLetter(t, q, cause)
	}
	a, resizes := admin.New(q), queue.DeadFilter{Job: "Resize"}
	var listed []queue.Cause
	require.NoError(t, a.ListDead(t.Context(), resizes, func(d queue.DeadLetter) bool {
		listed = append(listed, d.Cause)
		return true
	}))
	require.Equal(t, []queue.Cause{{Job: "Resize", Class: queue.External}}, listed)
	result, err := a.Redrive(t.Context(), resizes, nil)
	require.NoError(t, err)
	require.Equal(t, 1, result.Letters)
}

func TestRedriveKeepsToItsRateAndCanBeStopped(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := memory.New()
		for range 20 {
			enqueue(t, q)
			deadLetter(t, q, queue.Cause{})
		}
		a := admin.New(q)
		soon, cancel := context.WithTimeout(t.Context(), 450*time.Millisecond)
		defer cancel()
		result, err := a.Redrive(t.Context(), all, &admin.DeadOptions{Rate: 10, Stop: soon.Done()})
		require.NoError(t, err)
		require.Equal(t, 5, result.Letters)

		soon, cancel = context.WithTimeout(t.Context(), 250*time.Millisecond)
		defer cancel()
		result, err = a.Redrive(soon, all, &admin.DeadOptions{Rate: 10})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 3, result.Letters)

		_, err = a.Redrive(t.Context(), all, &admin.DeadOptions{Rate: -1})
		require.ErrorContains(t, err, "negative")

		asked := 0
		result, err = a.Redrive(t.Context(), all, &admin.DeadOptions{Confirm: func(queue.DeadLetter) bool { asked++; return asked%2 == 0 }})
		require.NoError(t, err)
		require.Equal(t, []int{12, 6}, []int{asked, result.Letters})
	})
}
