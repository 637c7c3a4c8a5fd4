package lease_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/internal/core/lease"
	"github.com/millrace/millrace/queue"
)

// history holds one lease of 30 s for a minute, and returns the seconds at which it was renewed and lapsed.
func history(t *testing.T, renew func(context.Context) error) (renewals, lapses []float64) {
	bubble.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		start := time.Now()
		note := func(times *[]float64) {
			mu.Lock()
			defer mu.Unlock()
			*times = append(*times, time.Since(start).Seconds())
		}
		k := lease.Keep(t.Context(), lease.Options[int]{
			Batch: 1, Length: func(int) time.Duration { return 30 * time.Second },
			Renew: func(ctx context.Context, _ []int) []error {
				note(&renewals)
				return []error{renew(ctx)}
			},
			Lapsed: func([]int) { note(&lapses) },
		})
		defer k.Close()
		k.Hold(1, start)
		time.Sleep(59 * time.Second)
	})
	return renewals, lapses
}

func TestALeaseIsRenewedUntilItIsLostOrRunsOut(t *testing.T) {
	for name, c := range map[string]struct {
		renew            func(context.Context) error
		renewals, lapses []float64
	}{
		"working": {func(context.Context) error { return nil }, []float64{10, 20, 30, 40, 50}, nil},
		"lost":    {func(context.Context) error { return queue.ErrLeaseLost }, []float64{10}, nil},
		"failing": {func(context.Context) error { return errors.New("down") }, []float64{10, 13, 16, 19, 22, 25, 28}, []float64{30}},
		"hanging": {func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, []float64{10, 23}, []float64{30}},
	} {
		renewals, lapses := history(t, c.renew)
		require.Equal(t, c.renewals, renewals, name)
		require.Equal(t, c.lapses, lapses, name)
	}
}

func TestAnItemIsNotDroppedWhileACallHasIt(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		start, sizes := time.Now(), make(chan int, 10)
		k := lease.Keep(t.Context(), lease.Options[int]{
			Batch: 2, Calls: 1, Length: func(int) time.Duration { return 30 * time.Second },
			Renew: func(_ context.Context, items []int) []error {
				sizes <- len(items)
				time.Sleep(time.Second)
				return slices.Repeat([]error{nil}, len(items))
			},
		})
		for item := range 3 {
			k.Hold(item, start.Add(time.Duration(item)*time.Second))
		}
		time.Sleep(10500 * time.Millisecond)
		_, dropped := k.TryDrop(0)
		require.False(t, dropped)
		require.True(t, k.Holds(0))
		k.Drop(0, 1, 2)
		require.False(t, k.Holds(0))
		require.Equal(t, 12*time.Second, time.Since(start))
		time.Sleep(time.Minute)
		k.Close()
		require.Equal(t, []int{2, 1, 0}, []int{<-sizes, <-sizes, len(sizes)})
	})
}

func TestDroppedItemsAreNotRenewedWhileAnotherIsAwaited(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var renewed []int
		k := lease.Keep(t.Context(), lease.Options[int]{
			Batch: 1, Length: func(int) time.Duration { return 30 * time.Second },
			Renew: func(_ context.Context, items []int) []error {
				renewed = append(renewed, items...)
				time.Sleep(8 * time.Second)
				return []error{nil}
			},
		})
		k.Hold(1, time.Now())
		time.Sleep(5 * time.Second)
		k.Hold(2, time.Now())
		time.Sleep(6 * time.Second)
		k.Drop(1, 2)
		k.Close()
		require.Equal(t, []int{1}, renewed)
	})
}
