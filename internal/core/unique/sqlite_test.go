package unique_test

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/core/unique"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/queue/sqlite"
)

func openSQLite(t testing.TB) (*sqlite.Queue, *sql.DB) {
	path := filepath.Join(t.TempDir(), "jobs.db")
	q, err := sqlite.Open(t.Context(), path, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, q.Close()) })
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(10000)")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return q, db
}

func sendsOn(t *testing.T, q queue.Queue) (id string, sent bool) {
	id, duplicate, err := producer.New(q, nil).EnqueueUnique(t.Context(), key, work)
	require.NoError(t, err)
	return id, !duplicate
}

func requireSends(t *testing.T, q queue.Queue, want bool) string {
	t.Helper()
	id, sent := sendsOn(t, q)
	require.Equal(t, want, sent)
	return id
}

func TestAPurgeFreesTheKeys(t *testing.T) {
	file, _ := openSQLite(t)
	for _, q := range []queue.Queue{file, memory.New()} {
		requireSends(t, q, true)
		requireSends(t, q, false)
		require.NoError(t, q.(queue.Admin).Purge(t.Context()))
		requireSends(t, q, true)
	}
}

func TestCancelFreesTheKey(t *testing.T) {
	q, _ := openSQLite(t)
	require.NoError(t, q.Cancel(t.Context(), requireSends(t, q, true)))
	requireSends(t, q, true)
}

func TestAKeyGoesWithItsTransaction(t *testing.T) {
	q, db := openSQLite(t)
	for _, commit := range []bool{false, true} {
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		id := requireSends(t, q.InTx(tx), true)
		require.Equal(t, id, requireSends(t, q.InTx(tx), false))
		if commit {
			require.NoError(t, tx.Commit())
		} else {
			require.NoError(t, tx.Rollback())
		}
	}
	requireSends(t, q, false)
	require.NoError(t, consumer.New(q, registry(succeed), nil).Drain(t.Context()))
	requireSends(t, q, true)
}

func TestATransactionDoesNotWaitForAClaimThatItHoldsUp(t *testing.T) {
	q, db := openSQLite(t)
	var inTx error
	meanwhile := func(next producer.Handler) producer.Handler {
		return func(ctx context.Context, jobs []producer.Outgoing) []producer.Result {
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(t, err)
			_, _, inTx = producer.New(q.InTx(tx), nil).EnqueueUnique(ctx, key, work)
			require.NoError(t, tx.Rollback())
			return next(ctx, jobs)
		}
	}
	wrapped := struct{ *sqlite.Queue }{q} // so that the key is claimed, and not committed with its job
	_, duplicate, err := producer.New(wrapped, &producer.Options{Middleware: []producer.Middleware{meanwhile}}).EnqueueUnique(t.Context(), key, work)
	require.NoError(t, err)
	require.False(t, duplicate)
	require.ErrorContains(t, inTx, "roll back and try again")
}

// enqueueKeys makes n enqueues from 64 goroutines, and returns how many sent a job.
func enqueueKeys(t testing.TB, p *producer.Producer, n int, keyOf func(i int) producer.Unique) int {
	var next, sent atomic.Int64
	var group errgroup.Group
	for range 64 {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				_, duplicate, err := p.EnqueueUnique(t.Context(), keyOf(i), work)
				if err != nil {
					return err
				}
				if !duplicate {
					sent.Add(1)
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	return int(sent.Load())
}

func TestContendedKeysSendOneJobEach(t *testing.T) {
	q, _ := openSQLite(t)
	require.Equal(t, 50, enqueueKeys(t, producer.New(q, nil), 1000, func(i int) producer.Unique { return producer.Unique{Key: fmt.Sprint(i / 20)} }))
	counts, err := q.Counts(t.Context())
	require.NoError(t, err)
	require.Equal(t, 50, *counts.Ready)
}

// BenchmarkKeys takes a number of keys through their life on SQLite, and reports each step's rate.
func BenchmarkKeys(b *testing.B) {
	for _, n := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			rate := func(unit string, step func()) {
				began := time.Now()
				step()
				b.ReportMetric(float64(n)/time.Since(began).Seconds(), unit)
			}
			held := func(i int) producer.Unique { return producer.Unique{Key: fmt.Sprint(i)} }
			for b.Loop() {
				q, _ := openSQLite(b)
				p := producer.New(q, nil)
				_, err := unique.Sweep(b.Context(), q.State()) // or the drain would start one
				require.NoError(b, err)
				rate("enqueued/s", func() { require.Equal(b, n, enqueueKeys(b, p, n, held)) })
				rate("duplicates/s", func() { require.Zero(b, enqueueKeys(b, p, n, held)) })
				rate("drained/s", func() {
					require.NoError(b, consumer.New(q, registry(succeed), &consumer.Options{Concurrency: 256}).Drain(b.Context()))
				})
				require.Zero(b, countKeys(b, q.State()))

				q, _ = openSQLite(b)
				enqueueKeys(b, producer.New(q, nil), n, func(i int) producer.Unique { return producer.Unique{Key: fmt.Sprint(i), Window: 1} })
				rate("swept/s", func() { _, err = unique.Sweep(b.Context(), q.State()) })
				require.NoError(b, err)
				require.Zero(b, countKeys(b, q.State()))
			}
		})
	}
}
