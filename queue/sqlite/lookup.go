package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/core/unique"
	"github.com/millrace/millrace/queue"
)

// The errors of [Queue.Lookup] and [Queue.Cancel].
var (
	ErrNotFound   = queue.ErrNotFound
	ErrNotWaiting = queue.ErrNotWaiting
)

// hasID matches an ID that the sender chose (?2), or else one that is the row's own (?3).
const hasID = ` WHERE +queue = ?1 AND (job_id = ?2 OR id = ?3 AND job_id IS NULL) `

func (q *Queue) idArgs(id string) []any {
	n, err := strconv.ParseInt(id, 10, 64)
	return []any{q.id, id, sql.NullInt64{Int64: n, Valid: err == nil && strconv.FormatInt(n, 10) == id}}
}

// Lookup implements [queue.Finder].
func (q *Queue) Lookup(ctx context.Context, id string) (queue.Job, error) {
	var j queue.Job
	err := q.read(ctx, func(db conn) (err error) {
		j, err = q.find(db, id)
		return err
	})
	if err == nil && j.Status == "" {
		err = fmt.Errorf("job %.140q: %w", id, ErrNotFound)
	}
	return j, err
}

func (q *Queue) find(db conn, id string) (j queue.Job, err error) {
	err = q.eachLive(db, id, func(_ int64, live queue.Job) error {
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
		j.Status, j.Died = queue.Dead, time.UnixMicro(died)
		return r.load(db, &j.Message)
	}, `SELECT id, lost, job_id, group_key, meta, body, died_at, job, class, reason FROM millrace_dead`+hasID+`ORDER BY died_at DESC LIMIT 1`, q.idArgs(id)...)
	return j, err
}

func (q *Queue) eachLive(db conn, id string, visit func(rowID int64, j queue.Job) error) error {
	now := time.Now().UnixMicro()
	return each(db, func(rows *sql.Rows) error {
		var r row
		var visible, lease int64
		if err := rows.Scan(r.targets(&visible, &lease)...); err != nil {
			return err
		}
		j := queue.Job{Status: queue.Ready}
		if hidden := visible > now && visible != blocked; hidden && lease != 0 {
			j.Status = queue.Running
		} else if hidden {
			j.Status, j.NotBefore = queue.Delayed, time.UnixMicro(visible)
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

// Cancel implements [queue.Finder]. It frees the job's unique key, and leaves a stored payload.
func (q *Queue) Cancel(ctx context.Context, id string) error {
	defer q.arrived.Fire()
	var cancelled bool
	var other queue.Job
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
	err := q.eachLive(db, id, func(rowID int64, j queue.Job) error {
		if j.Status != queue.Running {
			ids, tickets, groups[j.Group] = ids.add(rowID), append(tickets, j.Headers[unique.Header]), true
		}
		return nil
	})
	if err != nil || len(ids) == 0 {
		return false, err
	}
	return true, q.remove(db, ids, tickets, groups)
}
