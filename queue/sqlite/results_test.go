package sqlite_test

import (
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/queue"
)

func TestEachAcknowledgementHasItsOwnResult(t *testing.T) {
	for _, renewed := range []bool{false, true} {
		path := tempPath(t)
		q := open(t, path, nil)
		ids := sendAll(t, q, make([]queue.Message, 3)...)
		deliveries := receiveAll(t, q, queue.Request{})
		if renewed {
			require.NoError(t, errors.Join(q.Extend(t.Context(), deliveries)...))
		}
		outsider(t, path, `DELETE FROM millrace_jobs WHERE id = `+ids[1], `DELETE FROM millrace_fresh WHERE slot = (1 << 52) + `+ids[1])
		var acks []queue.Settlement
		for _, d := range deliveries {
			acks = append(acks, queue.Settlement{Delivery: d, Action: queue.Ack})
		}
		require.Equal(t, []error{nil, queue.ErrLeaseLost, nil}, q.Settle(t.Context(), acks))
		require.Zero(t, scalar(t, outsider(t, path), `SELECT (SELECT count(*) FROM millrace_jobs) + (SELECT count(*) FROM millrace_fresh)`))
	}
}

func TestAnOperationThatFailsSparesTheOthersInItsCommit(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		path := tempPath(t)
		q := open(t, path, nil)
		first := sendAll(t, q, queue.Message{})
		lock := begin(t, outsider(t, path, `CREATE TRIGGER refuse BEFORE INSERT ON millrace_fresh WHEN new.job_id = '2' BEGIN SELECT raise(ABORT, 'refused'); END`))
		_, err := lock.Exec(`UPDATE millrace_schema SET version = version`)
		require.NoError(t, err)

		// Behind the lock these line up for one commit.
		var calls sync.WaitGroup
		var received []*queue.Delivery
		errs := make([]error, 4)
		calls.Go(func() { received, errs[0] = q.Receive(t.Context(), queue.Request{Max: 9, Lease: time.Hour}) })
		for i := 1; i < len(errs); i++ {
			time.Sleep(time.Millisecond)
			calls.Go(func() { errs[i] = q.Send(t.Context(), []queue.Message{{ID: strconv.Itoa(i)}})[0].Err })
		}
		time.Sleep(time.Millisecond)
		require.NoError(t, lock.Rollback())
		calls.Wait()

		require.ErrorContains(t, errs[2], "refused")
		require.NoError(t, errors.Join(errs[0], errs[1], errs[3]))
		require.Equal(t, first, idsOf(received))
		require.Equal(t, []string{"1", "3"}, idsOf(receiveAll(t, q, queue.Request{})))
	})
}
