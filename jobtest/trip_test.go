package jobtest_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math/big"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/jobtest"
	"github.com/millrace/millrace/queue/memory"
)

type (
	Line struct {
		Name  string
		count int
	}
	Money struct{ cents int }
	Order struct {
		ID      int
		Lines   []Line
		ByName  map[string]*Line
		ByTime  map[time.Time]int
		Price   *Money
		At      time.Time
		Big     *big.Int
		Raw     json.RawMessage
		Data    []byte
		Extra   any
		Pages   int    `json:",omitempty"`
		Scratch string `json:"-"`
		Out     io.Writer
		Client  *http.Client

		coupon string
		first  *Line
		region string
		log    *slog.Logger
	}
)

func (o Order) Execute(ctx context.Context) error {
	if o.ID < 0 {
		o.ID = 1
		return consumer.Then(ctx, o)
	}
	return nil
}

func orders() *job.Registry {
	var jobs job.Registry
	job.RegisterFactory(&jobs, func() Order {
		return Order{Pages: 10, Out: io.Discard, Client: &http.Client{Timeout: 1}, region: "eu", log: slog.Default()}
	})
	return &jobs
}

func TestDataThatDoesNotSurviveIsNamed(t *testing.T) {
	for path, order := range map[string]Order{
		"Order.coupon":          {ID: 1, coupon: "half"},
		"Order.region":          {region: "us"},
		"Order.Lines[1].count":  {Lines: []Line{{Name: "a"}, {count: 2}}},
		"Order.ByName[a].count": {ByName: map[string]*Line{"a": {count: 2}}},
		"Order.Extra[0].count":  {Extra: []any{Line{count: 2}}},
		"Order.Extra.s":         {Extra: errors.New("why")},
		"Order.Price.cents":     {Price: &Money{5}},
		"Order.first":           {first: &Line{Name: "a"}},
		"Order.Lines[0].count":  {Lines: []Line{{count: 2}}, log: slog.Default()},
	} {
		want := path + " does not survive"
		assert.Contains(t, failure(func(t jobtest.TB) { jobtest.Run(t, orders(), &order, nil) }), want)
		if order.Price == nil && order.first == nil && order.log == nil { // without a registry, these may be dependencies
			q := memory.New()
			enqueue(t, q, order)
			assert.Contains(t, failure(func(t jobtest.TB) { jobtest.RequireEnqueued(t, q, order) }), want)
		}
	}
}

func TestWhatOnlyChangesItsFormSurvives(t *testing.T) {
	now := time.Now()
	for _, order := range []Order{
		{},
		{At: now, ByTime: map[time.Time]int{now: 1}, Big: big.NewInt(7), Raw: []byte(`{ "a": 1 }`), Data: []byte("x")},
		{At: now.In(time.FixedZone("far", 3600)), Lines: []Line{}, ByName: map[string]*Line{"none": nil}, Data: []byte{}, Scratch: "x"},
		{Extra: map[string]any{"n": 5, "long": int64(1<<62 + 1), "f": float32(0.1), "text": json.Number("5.0"), "at": now, "line": &Line{Name: "a"}, "list": []int{}}},
		{Out: new(bytes.Buffer), Client: &http.Client{Timeout: 2}, region: "test", log: slog.New(slog.DiscardHandler)},
	} {
		require.Equal(t, jobtest.Succeeded, jobtest.Run(t, orders(), order, nil).Outcome)
		q := memory.New()
		enqueue(t, q, order)
		jobtest.RequireEnqueued(t, q, order)
	}
}

func TestAJobEnqueuesItselfWithItsDependenciesSet(t *testing.T) {
	result := jobtest.Run(t, orders(), Order{ID: -1}, nil)
	require.NoError(t, result.Err)
	jobtest.RequireEnqueued(t, result.Queue, Order{ID: 1, Pages: 10})
}
