package dashboard

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
)

// faulty is a driver that calls its fault before it answers, and can lack the counts.
type faulty struct {
	driver
	fault     atomic.Pointer[func()]
	uncounted atomic.Bool
}

func (f *faulty) strike() {
	if fault := f.fault.Load(); fault != nil {
		(*fault)()
	}
}

func (f *faulty) Counts(ctx context.Context) (queue.Counts, error) {
	if f.strike(); f.uncounted.Load() {
		return queue.Counts{}, nil
	}
	return f.driver.Counts(ctx)
}

func (f *faulty) WalkDead(ctx context.Context, filter queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) (int, error) {
	f.strike()
	return f.driver.WalkDead(ctx, filter, visit)
}

// faultyIndex is a faulty driver with an index of dead letters.
type faultyIndex struct {
	*faulty
	queue.DeadIndex
}

func (f faultyIndex) DeadCauses(ctx context.Context, visit func(queue.Cause, int)) error {
	f.strike()
	return f.DeadIndex.DeadCauses(ctx, visit)
}

func TestADriversPanicIsShownAsAnError(t *testing.T) {
	for want, fault := range map[string]func(){
		"nil pointer dereference": func() { _ = *new(queue.Counts).Ready + 1 },
		"postgres://…@db":         func() { panic(errors.New("postgres://ann:SECRET@db")) },
		"42":                      func() { panic(42) },
		"abort":                   func() { panic(http.ErrAbortHandler) },
	} {
		bubble.Test(t, func(t *testing.T) {
			q := &faulty{driver: memory.New()}
			bury(t, q, distinct(2)...)
			d := open(t, q, Options{})
			q.fault.Store(&fault)
			assert.Contains(t, get[state](t, d, "/state").Queues[0].Error, want)
			assert.Contains(t, serve(d, request("GET", "/groups?queue=q", "")).Body.String(), want)
			assert.Contains(t, runBulk(t, d, bulkForm{Action: "delete", Before: time.Now()}).Error, want)

			q.fault.Store(nil)
			time.Sleep(time.Minute)
			assert.Empty(t, get[state](t, d, "/state").Queues[0].Error)
			assert.Equal(t, 2, get[groupList](t, d, "/groups?queue=q").Letters)
			assert.Equal(t, 2, runBulk(t, d, bulkForm{Action: "delete", Before: time.Now()}).Done)
		})
	}
}

func TestAPanicInADriversIndexIsShownAsAnError(t *testing.T) {
	file := openSQLite(t)
	q := faultyIndex{&faulty{driver: file}, file.(queue.DeadIndex)}
	q.fault.Store(new(func() { panic("no index") }))
	d := open(t, q, Options{})
	w := serve(d, request("GET", "/groups?queue=q", ""))
	require.Equal(t, http.StatusBadGateway, w.Code)
	assert.Contains(t, w.Body.String(), "panic: no index")
	assert.Contains(t, runBulk(t, d, bulkForm{Action: "redrive", Before: time.Now()}).Error, "panic: no index")
}

func TestBrowserShowsUnknownCountsAsUnknown(t *testing.T) {
	t.Parallel()
	b, file := newBrowser(t), openSQLite(t)
	q := faultyIndex{&faulty{driver: file}, file.(queue.DeadIndex)}
	bury(t, q, distinct(2)...)
	d := open(t, q, Options{})
	d.sources[0].counter.rest = 0 // a slow count on a busy machine must not put off the next
	b.visit(d, "overview")
	b.see("Dead letters 2 Set aside")

	q.fault.Store(new(func() { panic("no counts") }))
	b.see("q cannot be counted. panic: no counts", "Dead letters – Could not be counted", "Ready– Delayed– Running–")
	q.uncounted.Store(true)
	q.fault.Store(nil)
	b.see("Dead letters – The service does not say", "Ready– Delayed– Running–")
}
