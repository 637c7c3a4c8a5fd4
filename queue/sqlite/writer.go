package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// writer is the one goroutine that changes a file. Each transaction carries every operation that
// is waiting, so that they share its sync.
type writer struct {
	place *place
	pool  *sql.DB
	db    *preparedConn
	wake  chan struct{}
	ended chan struct{}

	mu      sync.Mutex
	waiting []*operation
	closed  bool
	locked  error // why the last attempt to begin failed, while another process has the lock
}

type operation struct {
	run  func(conn) error
	done chan error

	// These are guarded by writer.mu.
	alone  bool  // a transaction that it shared has failed
	gaveUp error // its context ended while it ran
}

func startWriter(ctx context.Context, place *place, noSync bool) (*writer, error) {
	// Commits use fdatasync, since the file's timestamps need not reach the disk. An error only means
	// that the system lacks that call, and commits then use its ordinary sync.
	_, _ = driver.Fdatasync(true)
	synchronous := "synchronous(FULL)"
	if noSync {
		synchronous = "synchronous(NORMAL)"
	}
	// fullfsync makes a sync reach the disk on macOS; journal_size_limit shrinks the log after a
	// large job; temp_store keeps statement journals off the disk.
	pool, err := connect(place.path, false, "busy_timeout(10000)", synchronous, "fullfsync(1)",
		"journal_size_limit(16777216)", "temp_store(MEMORY)", "cache_size(-4096)")
	if err != nil {
		return nil, err
	}
	c, err := pool.Conn(ctx)
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	w := &writer{place: place, pool: pool, db: &preparedConn{c, map[string]*sql.Stmt{}}, wake: make(chan struct{}, 1), ended: make(chan struct{})}
	go w.loop()
	if err := w.configure(ctx); err != nil {
		_ = w.close()
		return nil, err
	}
	return w, nil
}

func (w *writer) configure(ctx context.Context) error {
	// The switch to WAL does not wait for the lock, and processes that start together contend for it.
	var err error
	_ = retry.Do(ctx, func(ctx context.Context) error {
		if _, err = w.db.conn.ExecContext(ctx, `PRAGMA journal_mode = WAL`); code(err) == codes.SQLITE_BUSY {
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	// The read opens the log. From here on, begin waits for the lock itself, because SQLite's
	// busy_timeout backs off to 100 ms and would never get a turn beside a busy process.
	if _, err = w.db.conn.ExecContext(ctx, `SELECT count(*) FROM sqlite_schema; PRAGMA busy_timeout = 0`); err != nil {
		return err
	}
	return w.place.addLog()
}

// do returns when run has been committed. Once run has started, ctx no longer ends the wait, so
// that an error always means that nothing was stored.
func (w *writer) do(ctx context.Context, run func(conn) error, queued func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	op := &operation{run: run, done: make(chan error, 1)}
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		return queue.ErrClosed
	}
	w.waiting = append(w.waiting, op)
	w.mu.Unlock()
	w.wakeLoop()
	if queued != nil {
		queued()
	}
	for {
		select {
		case err := <-op.done:
			return err
		case <-ctx.Done():
			if err := w.withdraw(op, ctx.Err()); err != nil {
				return err
			}
			ctx = context.Background()
		}
	}
}

// withdraw takes op out of the line and returns its error. It returns nil if op has started.
func (w *writer) withdraw(op *operation, cause error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := slices.Index(w.waiting, op)
	if i < 0 {
		op.gaveUp = cause
		return nil
	}
	w.waiting = slices.Delete(w.waiting, i, i+1)
	if w.locked != nil {
		return fmt.Errorf("%w: %w", w.locked, cause)
	}
	return cause
}

func (w *writer) wakeLoop() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *writer) loop() {
	defer close(w.ended)
	for {
		switch count, closed := w.state(); {
		case closed && count == 0:
			return
		case closed:
			w.answer(w.takeBatch(), queue.ErrClosed)
		case count == 0:
			<-w.wake
		default:
			w.transact()
		}
	}
}

func (w *writer) state() (waiting int, closed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.waiting), w.closed
}

func (w *writer) transact() {
	// Callers who were just answered are about to call again: yield while the batch grows.
	for seen, count := -1, 0; count > seen; count, _ = w.state() {
		seen = count
		runtime.Gosched()
	}
	began, err := w.begin()
	if err != nil {
		w.answer(w.takeBatch(), err)
	}
	if !began {
		return
	}
	batch := w.takeBatch()
	for _, op := range batch {
		if err == nil {
			err = op.run(w.db)
		}
	}
	if err == nil {
		err = w.place.check()
	}
	if err == nil {
		_, err = w.db.exec(`COMMIT`)
	}
	if err != nil {
		_, _ = w.db.exec(`ROLLBACK`) // SQLite may have rolled back already
	}
	if err != nil && len(batch) > 1 {
		w.retryOneByOne(batch)
	} else {
		w.answer(batch, err)
	}
}

// retryOneByOne puts the operations of a failed transaction back at the front of the line, to run one by
// one, so that each gets its own result. A savepoint for each would slow every commit.
func (w *writer) retryOneByOne(batch []*operation) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var again []*operation
	for _, op := range batch {
		if op.alone = true; op.gaveUp != nil {
			op.done <- op.gaveUp
		} else {
			again = append(again, op)
		}
	}
	w.waiting = append(again, w.waiting...)
}

// begin takes the write lock. It gives up, with no error, when nobody is waiting any more.
func (w *writer) begin() (bool, error) {
	for start := time.Now(); ; {
		_, err := w.db.exec(`BEGIN IMMEDIATE`)
		if code(err) != codes.SQLITE_BUSY {
			return err == nil, err
		}
		w.mu.Lock()
		w.locked = err
		w.mu.Unlock()
		if count, closed := w.state(); count == 0 || closed {
			return false, nil
		}
		// Another Millrace process holds the lock for about a millisecond. One that has held it for a
		// second is doing something else, and is polled less often.
		pause := time.Millisecond
		if time.Since(start) > time.Second {
			pause = 20 * time.Millisecond
		}
		time.Sleep(rand.N(pause))
	}
}

// takeBatch takes the operations of the next transaction.
func (w *writer) takeBatch() []*operation {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := len(w.waiting)
	if n > 0 && w.waiting[0].alone {
		n = 1
	}
	batch := w.waiting[:n:n]
	w.waiting, w.locked = append([]*operation(nil), w.waiting[n:]...), nil
	return batch
}

func (w *writer) answer(batch []*operation, err error) {
	for _, op := range batch {
		op.done <- err
	}
}

func (w *writer) close() error {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.wakeLoop()
	<-w.ended
	if w.place.check() != nil {
		// The last connection deletes the log by its name, which may be another program's log by now.
		_ = w.db.conn.Raw(func(raw any) error {
			_, err := raw.(driver.FileControl).FileControlPersistWAL("main", 1)
			return err
		})
	}
	return errors.Join(w.db.close(), w.pool.Close())
}
