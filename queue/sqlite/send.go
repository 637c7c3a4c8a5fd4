package sqlite

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/queue"
)

// Send implements [queue.Queue]. The messages of one call are stored together or not at all.
func (q *Queue) Send(ctx context.Context, messages []queue.Message) []queue.Sent {
	defer q.arrived.Fire()
	// Woken early, a blocked receive lines up behind the send and takes the job in the same commit.
	return q.send(messages, func(op func(conn) error) error { return q.writeThen(ctx, op, q.arrived.Fire) })
}

// run is consecutive messages that differ only in their bodies, which one statement inserts.
type run struct {
	shared
	first  int // the index of its first message
	count  int
	bodies []byte // end to end
	spans  numbers
}

type shared struct {
	notBefore          int64
	lost               int
	jobID, group, meta sql.NullString
}

// A span packs a body's offset, from 1, above its length.
const spanBits = 12

const (
	bodiesOfRun = `substr(?6, value >> 12, value & 4095) FROM json_each(?7)`
	insertFresh = `INSERT INTO millrace_fresh (slot, visible_at, lost, meta, body) SELECT ?2 + ?1 + key, ?3, ?4, ?5, ` + bodiesOfRun
	insertJobs  = `
INSERT INTO millrace_jobs (id, queue, visible_at, lost, meta, job_id, group_key, body)
SELECT ?1 + key, ?2, ?3, ?4, ?5, ?8, ?9, ` + bodiesOfRun

	selectLastID = `SELECT max(last_id) FROM millrace_queues`
)

func (q *Queue) send(messages []queue.Message, write func(func(conn) error) error) []queue.Sent {
	runs := pack(messages) // here, so that the writer does not spend its time on it
	var base int64
	err := write(func(db conn) (err error) {
		now := time.Now().UnixMicro()
		if base, err = q.reserve(db, runs, now); err != nil {
			return err
		}
		return q.insert(db, messages, runs, base, now)
	})
	if err != nil {
		return slices.Repeat([]queue.Sent{{Err: err}}, len(messages))
	}
	results := make([]queue.Sent, len(messages))
	for i := range messages {
		if results[i].ID = messages[i].ID; results[i].ID == "" {
			results[i].ID = strconv.FormatInt(base+int64(i), 10)
		}
	}
	return results
}

func pack(messages []queue.Message) []run {
	var runs []run
	for i := range messages {
		m := &messages[i]
		s := shared{lost: m.LostLeases, jobID: nullable(m.ID), group: nullable(m.Group), meta: metaOf(m, m.History)}
		if !m.NotBefore.IsZero() {
			s.notBefore = m.NotBefore.UnixMicro()
		}
		if len(runs) == 0 || runs[len(runs)-1].shared != s {
			runs = append(runs, run{shared: s, first: i})
		}
		r, body := &runs[len(runs)-1], m.Body
		if inParts(m) {
			body = nil
		}
		r.count++
		r.spans = r.spans.add(int64(len(r.bodies)+1)<<spanBits | int64(len(body)))
		r.bodies = append(r.bodies, body...)
	}
	return runs
}

// isFresh reports whether a run belongs in millrace_fresh.
func (q *Queue) isFresh(r *run, now int64) bool {
	return r.notBefore <= now && !r.group.Valid && !r.jobID.Valid && q.firstSlot() != 0
}

// reserve counts the runs in, and returns the first of their IDs: the time, unless that is taken.
func (q *Queue) reserve(db conn, runs []run, now int64) (base int64, err error) {
	var count, fresh int64
	for i := range runs {
		if count += int64(runs[i].count); q.isFresh(&runs[i], now) {
			fresh += int64(runs[i].count)
		}
	}
	const take = `UPDATE millrace_queues SET last_id = ?2 + ?3 - 1, fresh = fresh + ?4 WHERE id = ?1 AND (` + selectLastID + `) < ?2`
	base = min(now, maxClockID)
	if n, err := db.exec(take, q.id, base, count, fresh); n > 0 || err != nil {
		return base, err
	}
	last, err := integer(db, selectLastID)
	if err == nil {
		_, err = db.exec(take, q.id, last+1, count, fresh)
	}
	return last + 1, err
}

func (q *Queue) insert(db conn, messages []queue.Message, runs []run, base, now int64) error {
	for _, r := range runs {
		var err error
		id, visible := base+int64(r.first), max(now, r.notBefore)
		if r.group.Valid {
			visible = blocked
		}
		if q.isFresh(&r, now) {
			_, err = db.exec(insertFresh, id, q.firstSlot(), visible, r.lost, r.meta, r.bodies, r.spans.String())
		} else if _, err = db.exec(insertJobs, id, q.id, visible, r.lost, r.meta, r.bodies, r.spans.String(), r.jobID, r.group); err == nil {
			err = q.promote(db, r.group.String, now)
		}
		if err != nil {
			return err
		}
	}
	for i := range messages {
		if inParts(&messages[i]) {
			if err := writeParts(db, base+int64(i), messages[i].Body); err != nil {
				return err
			}
		}
	}
	return nil
}

// promote makes a group's oldest job due, unless the group has a head already.
func (q *Queue) promote(db conn, group string, now int64) error {
	if group == "" {
		return nil
	}
	_, err := db.exec(`
UPDATE millrace_jobs SET visible_at = ?3
WHERE id = (SELECT id FROM millrace_jobs WHERE queue = ?1 AND group_key = ?2 ORDER BY visible_at, id LIMIT 1)
  AND visible_at = ?4`, q.id, group, now, blocked)
	return err
}
