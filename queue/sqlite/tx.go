package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"sync"

	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/state"
)

// InTx returns the queue as seen from the caller's own transaction on the same file, for a
// producer: its jobs are stored if tx commits, and not if tx rolls back. Open the file with the
// "sqlite" driver of modernc.org/sqlite and a busy_timeout. After a failed enqueue, roll back.
//
// An enqueue uses tx only on its caller's goroutine, and fails if tx is on another file. While
// another connection has the write lock it waits for the busy_timeout, even if its context ends.
func (q *Queue) InTx(tx *sql.Tx) queue.Queue { return &txQueue{Queue: q, q: q, tx: tx} }

type txQueue struct {
	queue.Queue
	q  *Queue
	tx *sql.Tx
	mu sync.Mutex // keeps the statements of concurrent enqueues apart
}

func (t *txQueue) Close() error { return nil }

func (t *txQueue) Limits() queue.Limits {
	limits := t.q.Limits()
	limits.Interruptible, limits.InTransaction = false, true
	return limits
}

func (t *txQueue) Send(ctx context.Context, messages []queue.Message) []queue.Sent {
	return t.q.send(messages, func(op func(conn) error) error { return t.write(ctx, op) })
}

// State implements [state.Holder], so that a unique key is taken only if the transaction commits.
func (t *txQueue) State() state.Store {
	return lockedState{ownState{stateTable{t.q.id, t.write, t.write}, t.q, t}}
}

// write returns only permanent errors, as it is for the transaction's owner to try again.
func (t *txQueue) write(ctx context.Context, op func(conn) error) error {
	if t.q.isClosed() {
		return queue.ErrClosed
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// Interrupting a write would roll the whole transaction back, unknown to its owner.
	db := txConn{context.WithoutCancel(ctx), t.tx}
	err := cmp.Or(ctx.Err(), t.q.file.place.check())
	if err == nil {
		err = t.checkFile(db)
	}
	if err == nil {
		err = takeWriteLock(db) // a transaction that has read first cannot wait for it
	}
	if err = cmp.Or(err, ctx.Err()); err == nil {
		err = op(db)
	}
	return queue.Permanent(explain(t.q.file.path, err))
}

// checkFile refuses a transaction on another file. Its statement takes no snapshot.
func (t *txQueue) checkFile(db conn) error {
	var number int
	var schema, path string
	err := each(db, func(rows *sql.Rows) error {
		return cmp.Or(rows.Scan(&number, &schema, &path), errEnough) // the first is the main one
	}, `PRAGMA database_list`)
	if err == nil && !t.q.file.place.sharesLog(path) {
		err = fmt.Errorf("the transaction is on another database, %s: begin it on the queue's file", cmp.Or(path, ":memory:"))
	}
	return err
}
