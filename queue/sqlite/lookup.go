package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/unique"
	"github.com/millrace/millrace/queue"
)

var (
	// ErrNotFound means that the queue has no job with an ID. A job that succeeded leaves no trace.
	ErrNotFound = queue.Permanent(errors.New("the queue has no such job"))
	// ErrNotWaiting means that a job cannot be cancelled, as it is running or dead.
	ErrNotWaiting = queue.Permanent(errors.New("only a waiting job can be cancelled"))
)

// Status is where a job is in its life.
type Status string

const (
	// Ready is due, or behind another job of its group.
	Ready Status = "ready"
	// Delayed is due at its NotBefore, for its first run or for a retry.
	Delayed Status = "delayed"
	// Running is leased to a worker.
	Running Status = "running"
	// Dead is a dead letter.
	Dead Status = "dead"
)

// Job is what [Queue.Lookup] finds.
type Job struct {
	queue.Message
	Status Status
	// Cause and Died are set if the job is Dead.
	Cause queue.Cause
	Died  time.Time
}

// hasID matches an ID that the sender chose (?2), or else one that is the row's own (?3).
const hasID = ` WHERE +queue = ?1 AND (job_id = ?2 OR id = ?3 AND job_id IS NULL) `

func (q *Queue) idArgs(id string) []any {
	n, err := strconv.ParseInt(id, 10, 64)
	return []any{q.id, id, sql.NullInt64{Int64: n, Valid: err == nil && strconv.FormatInt(n, 10) == id}}
}

// Lookup returns the job with the given ID, or [ErrNotFound]. Of several that were given one ID,
// it returns the oldest that is alive, or else the latest dead letter.
func (q *Queue) Lookup(ctx context.Context, id string) (Job, error) {
	var j Job
	err := q.read(ctx, func(db conn) (err error) {
		j, err = q.find(db, id)
		return err
	})
	if err == nil && j.Status == "" {
		err = fmt.Errorf("job %.140q: %w", id, ErrNotFound)
	}
	return j, err
}

func (q *Queue) find(db conn, id string) (j Job, err error) {
	err = q.eachLive(db, id, func(_ int64, live Job) error {
		j = live
		return errEnough
	})
	if err != nil || j.Status != "" {
		return j, err
	}
	err = each(db, func(rows *sql.Rows) error {
		var r row
		var died int64
		if err := rows.Scan(r.targets(&died, &j.Cause.Job, &j.Cause.Class, &j.Cause.Reason)...); err != nil {
			return err
		}
		j.Status, j.Died = Dead, time.UnixMicro(died)
		return r.load(db, &j.Message)
	}, `SELECT id, lost, job_id, group_key, meta, body, died_at, job, class, reason FROM millrace_dead`+hasID+`ORDER BY died_at DESC LIMIT 1`, q.idArgs(id)...)
	return j, err
}

func (q *Queue) eachLive(db conn, id string, visit func(rowID int64, j Job) error) error {
	now := time.Now().UnixMicro()
	return each(db, func(rows *sql.Rows) error {
		var r row
		var visible, lease int64
		if err := rows.Scan(r.targets(&visible, &lease)...); err != nil {
			return err
		}
		j := Job{Status: Ready}
		if hidden := visible > now && visible != blocked; hidden && lease != 0 {
			j.Status = Running
		} else if hidden {
			j.Status, j.NotBefore = Delayed, time.UnixMicro(visible)
		}
		if err := r.load(db, &j.Message); err != nil {
			return err
		}
		return visit(r.id, j)
	}, `
SELECT id, lost, job_id, group_key, meta, body, visible_at, lease FROM millrace_jobs`+hasID+`
UNION ALL
SELECT ?3, lost, NULL, NULL, meta, body, visible_at * lease, lease FROM millrace_fresh WHERE slot = ?4 + ?3 AND ?3 >> 52 = 0
ORDER BY 1`, append(q.idArgs(id), q.firstSlot())...)
}

// Cancel deletes every ready or delayed job with the given ID, frees its unique key, and lets
// the next job of its group run. If there is none it returns [ErrNotWaiting] or [ErrNotFound].
func (q *Queue) Cancel(ctx context.Context, id string) error {
	defer q.arrived.Fire()
	var cancelled bool
	var other Job
	err := q.write(ctx, func(db conn) (err error) {
		if cancelled, err = q.cancel(db, id); err == nil && !cancelled {
			other, err = q.find(db, id)
		}
		return err
	})
	switch {
	case err != nil || cancelled:
		return err
	case other.Status == "":
		return fmt.Errorf("job %.140q: %w", id, ErrNotFound)
	}
	return fmt.Errorf("job %.140q is %s: %w", id, other.Status, ErrNotWaiting)
}

func (q *Queue) cancel(db conn, id string) (bool, error) {
	var ids numbers
	var tickets []string
	groups := map[string]bool{}
	err := q.eachLive(db, id, func(rowID int64, j Job) error {
		if j.Status != Running {
			ids, tickets, groups[j.Group] = ids.add(rowID), append(tickets, j.Headers[unique.Header]), true
		}
		return nil
	})
	if err != nil || len(ids) == 0 {
		return false, err
	}
	return true, q.remove(db, ids, tickets, groups)
}
