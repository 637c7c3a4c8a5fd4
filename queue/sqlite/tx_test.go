package sqlite_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	sqldriver "database/sql/driver"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	modernc "modernc.org/sqlite"

	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
)

var ship = job.Descriptor{Job: "Ship"}

func begin(t *testing.T, db *sql.DB) *sql.Tx {
	tx, err := db.Begin()
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// enqueueHastily enqueues under ever longer deadlines until 50 calls have succeeded.
func enqueueHastily(t *testing.T, q queue.Queue) (accepted []string) {
	p := producer.New(q, nil)
	for limit := time.Microsecond; len(accepted) < 50; limit += limit / 4 {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		id, err := p.Enqueue(ctx, ship)
		if cancel(); err == nil {
			accepted, limit = append(accepted, id), time.Microsecond
		} else {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
	}
	return accepted
}

func TestAnEnqueueThatTimesOutStoresNothing(t *testing.T) {
	q := open(t, tempPath(t), nil)
	accepted := enqueueHastily(t, q)
	require.Equal(t, accepted, idsOf(receiveAll(t, q, queue.Request{})))
}

func TestAnEnqueueThatTimesOutBehindALockDoesNotLandLater(t *testing.T) {
	path := tempPath(t)
	q := open(t, path, nil)
	tx := begin(t, outsider(t, path))
	_, err := tx.Exec(`UPDATE millrace_schema SET version = version`)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = producer.New(q, nil).Enqueue(ctx, ship)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, tx.Rollback())
	require.Empty(t, receiveAll(t, q, queue.Request{}))
}

func TestAnEnqueueThatTimesOutLeavesItsTransactionAsItWas(t *testing.T) {
	path := tempPath(t)
	q := open(t, path, nil)
	db := outsider(t, path, `CREATE TABLE orders (item TEXT)`)
	tx := begin(t, db)
	_, err := tx.Exec(`INSERT INTO orders VALUES ('book')`)
	require.NoError(t, err)
	accepted := enqueueHastily(t, struct{ queue.Queue }{q.InTx(tx)})
	require.NoError(t, tx.Commit())
	require.Equal(t, accepted, idsOf(receiveAll(t, q, queue.Request{})))
	require.Equal(t, 1, scalar(t, db, `SELECT count(*) FROM orders`))
}

func TestAContextThatEndsWhileATransactionWaitsForTheLockStoresNothing(t *testing.T) {
	path := tempPath(t)
	q, db := open(t, path, nil), outsider(t, path)
	holder, tx := begin(t, db), begin(t, db)
	_, err := holder.Exec(`UPDATE millrace_schema SET version = version`)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = holder.Rollback() })
	_, err = producer.New(q.InTx(tx), nil).Enqueue(ctx, ship)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, tx.Commit())
	require.Empty(t, receiveAll(t, q, queue.Request{}))
}

func TestAnEnqueueDoesNotReturnWhileItsInsertIsUnderWay(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	// A trigger ends the context in the middle of the insert, and gives the call time to return.
	returned, outlived := make(chan struct{}), make(chan bool, 1)
	pause := "pause_" + rand.Text()
	modernc.MustRegisterScalarFunction(pause, 0, func(*modernc.FunctionContext, []sqldriver.Value) (sqldriver.Value, error) {
		cancel()
		select {
		case <-returned:
			outlived <- true
		case <-time.After(200 * time.Millisecond):
			outlived <- false
		}
		return true, nil
	})
	path := tempPath(t)
	q := open(t, path, nil)
	tx := begin(t, outsider(t, path))
	_, err := tx.Exec(`CREATE TEMP TRIGGER slow BEFORE INSERT ON millrace_fresh BEGIN SELECT ` + pause + `(); END`)
	require.NoError(t, err)

	id, err := producer.New(q.InTx(tx), nil).Enqueue(ctx, ship)
	close(returned)
	require.False(t, <-outlived, "the insert went on after Enqueue had returned")
	require.NoError(t, err)
	require.NoError(t, tx.Commit())
	require.Equal(t, []string{id}, idsOf(receiveAll(t, q, queue.Request{})))
}

func TestATransactionMustBeOnTheQueuesFile(t *testing.T) {
	path, other, copied, link := tempPath(t), tempPath(t), tempPath(t), tempPath(t)
	require.NoError(t, open(t, path, nil).Close())
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(copied, data, 0o600))
	require.NoError(t, os.Symlink(path, link))
	q := open(t, path, nil)
	open(t, other, nil)
	t.Chdir(filepath.Dir(path))

	for target, same := range map[string]bool{path: true, link: true, "jobs.db": true, other: false, copied: false, ":memory:": false} {
		tx := begin(t, outsider(t, target))
		p := producer.New(q.InTx(tx), nil)
		_, plainErr := p.Enqueue(t.Context(), ship)
		_, _, uniqueErr := p.EnqueueUnique(t.Context(), producer.Unique{Key: target}, ship)
		require.NoError(t, tx.Commit())
		for _, err := range []error{plainErr, uniqueErr} {
			if same {
				require.NoError(t, err, target)
			} else {
				require.ErrorContains(t, err, "the transaction is on another database", target)
			}
		}
	}
	require.Len(t, receiveAll(t, q, queue.Request{}), 6)
	require.Empty(t, receiveAll(t, open(t, other, nil), queue.Request{}))
}
