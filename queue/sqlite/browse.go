package sqlite

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/queue"
)

// DeadCauses implements [queue.DeadIndex]. It reads one index and no message.
func (q *Queue) DeadCauses(ctx context.Context, visit func(cause queue.Cause, letters int)) error {
	// Equal causes are neighbours in the index. Counting them here takes half the time of a GROUP BY
	// when they all differ.
	var last, next queue.Cause
	letters := 0
	targets := []any{&next.Job, (*string)(&next.Class), &next.Reason}
	err := q.read(ctx, func(db conn) error {
		return each(db, func(rows *sql.Rows) error {
			err := rows.Scan(targets...)
			if letters > 0 && next != last {
				visit(last, letters)
				letters = 0
			}
			last = next
			letters++
			return err
		}, `
SELECT job, class, reason FROM millrace_dead INDEXED BY millrace_dead_cause WHERE queue = ? ORDER BY job, class, reason`, q.id)
	})
	if err == nil && letters > 0 {
		visit(last, letters)
	}
	return err
}

// DeadPage implements [queue.DeadIndex].
func (q *Queue) DeadPage(ctx context.Context, filter queue.DeadFilter, exactly *queue.Cause, offset, limit int) (page []queue.DeadLetter, total int, err error) {
	where, args := q.deadWhere(&filter)
	if exactly != nil {
		where, args = where+` AND job = ? AND class = ? AND reason = ?`, append(args, exactly.Job, string(exactly.Class), exactly.Reason)
	}
	// The page is chosen from an index alone, so that no body is read on the way to it.
	index := `millrace_dead_cause`
	if len(filter.IDs) > 0 || exactly == nil && filter.Job == "" && filter.Class == "" && filter.Reason == "" {
		index = `millrace_dead_queue`
	}
	err = q.read(ctx, func(db conn) error {
		ids, err := sortedIDs(db, `millrace_dead INDEXED BY `+index+` WHERE `+where, args)
		if total = len(ids); err != nil {
			return err
		}
		ids = ids[:total-min(max(offset, 0), total)]
		var chosen numbers
		for _, id := range ids[len(ids)-min(max(limit, 0), len(ids)):] {
			chosen = chosen.add(id)
		}
		page, err = deadLetters(db, `
SELECT id, lost, job_id, group_key, iif(json_valid(meta), json_remove(meta, '$.size'), NULL), NULL, died_at, job, class, reason
FROM millrace_dead WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id DESC`, chosen.String())
		return err
	})
	return page, total, err
}

// sortedIDs sorts here, which is several times faster than SQLite's sort for a deep OFFSET.
func sortedIDs(db conn, from string, args []any) (ids []int64, err error) {
	var list string
	err = scan(db, []any{&list}, `SELECT coalesce(group_concat(id, ' '), '') FROM `+from, args...)
	for digits := range strings.FieldsSeq(list) {
		id, _ := strconv.ParseInt(digits, 10, 64) // a row's ID is always an integer
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return ids, err
}
