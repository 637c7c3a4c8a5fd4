package servicebus

import (
	"context"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

func sendPatiently(t *testing.T, q *Queue, m queue.Message) {
	t.Helper()
	require.NoError(t, retry.Do(bounded(t), func(context.Context) error { return trySend(t, q, m) }))
}

func setStatus(t *testing.T, q *Queue, status admin.EntityStatus) {
	t.Helper()
	current, err := q.manager.GetQueue(bounded(t), q.target.path, nil)
	require.NoError(t, err)
	current.Status = &status
	_, err = q.manager.UpdateQueue(bounded(t), q.target.path, current.QueueProperties, nil)
	require.NoError(t, err)
}

func TestFaults(t *testing.T) {
	tests := map[string]func(*testing.T){
		"DetachedLinkKeepsItsLocks": func(t *testing.T) {
			q := create(t, Options{})
			send(t, q, text("job"))
			d := receive(t, q)
			inject(t, q.target.path, "detach")
			requireNothing(t, q) // and no error
			require.NoError(t, q.Extend(bounded(t), []*queue.Delivery{d})[0])
			fail(t, q, d, 0)
			ack(t, q, receive(t, q))
			requireCounts(t, q, [3]int{})
		},
		"IdleReceiverIsReplaced": func(t *testing.T) {
			q := create(t, Options{})
			requireNothing(t, q)
			idle := q.target.receiver.current.Load()
			q.target.lastActive.Add(-int64(staleAfter))
			requireNothing(t, q)
			assert.NotSame(t, idle, q.target.receiver.current.Load())
			assert.Equal(t, send(t, q, text("job"))[0], receive(t, q).ID)
		},
		"RefusedCopyKeepsTheOriginal": func(t *testing.T) {
			q := create(t, Options{})
			send(t, q, text("job"))
			d := receive(t, q)
			setStatus(t, q, admin.EntityStatusSendDisabled)
			requireRefusal(t, trySettle(t, q, queue.Settlement{Delivery: d, Action: queue.Release}), "copy", "disabled")
			requireCounts(t, q, [3]int{1, 0, 0})

			setStatus(t, q, admin.EntityStatusActive)
			fail(t, q, d, time.Hour)
			requireCounts(t, q, [3]int{0, 1, 0})
		},
		"RepeatedReleaseWritesOneCopy": func(t *testing.T) {
			q := create(t, Options{Subscription: "a"})
			send(t, q, text("job"))
			d := receive(t, q)
			settlement := queue.Settlement{Delivery: d, Action: queue.Release, Delay: time.Hour}
			require.NoError(t, q.copy(bounded(t), d.Receipt.(*receipt), &settlement))
			inject(t, q.target.path+"/subscriptions/a", "throttle&ms=1000")
			require.NoError(t, trySettle(t, q, settlement))
			requireCounts(t, q, [3]int{0, 1, 0})
		},
		"StaleReleaseWritesNoCopy": func(t *testing.T) {
			q := create(t, Options{Entity: Entity{LockDuration: minLockDuration}})
			send(t, q, text("job"))
			stale, fresh := receive(t, q), receive(t, q)
			assert.ErrorIs(t, trySettle(t, q, queue.Settlement{Delivery: stale, Action: queue.Release}), queue.ErrLeaseLost)
			ack(t, q, fresh)
			requireCounts(t, q, [3]int{})
		},
		"DeletedQueueComesBack": func(t *testing.T) {
			q := create(t, Options{})
			send(t, q, text("old"))
			ack(t, q, receive(t, q))
			_, err := q.manager.DeleteQueue(bounded(t), q.target.path, nil)
			require.NoError(t, err)
			_ = trySend(t, q, text("new")) // the old links may each report the deletion once
			_, _ = tryReceive(t, q)
			send(t, q, text("new"))
			assert.Equal(t, "new", string(receive(t, q).Body))
		},
		"CloseStrandsNothing": func(t *testing.T) {
			q := create(t, Options{})
			send(t, q, text("job"))
			deliveries, err := q.Receive(bounded(t), queue.Request{Max: 500, Wait: patience}) // this leaves credit
			require.NoError(t, err)
			require.NoError(t, trySettle(t, q, queue.Settlement{Delivery: deliveries[0], Action: queue.Release}))
			require.NoError(t, q.Close())
			assert.Zero(t, receive(t, open(t, q.target.path, Options{})).History)
		},
		"CloseEndsAReceive": func(t *testing.T) {
			q := create(t, Options{})
			requireNothing(t, q)
			time.AfterFunc(minWait, func() { _ = q.Close() })
			_, err := q.Receive(t.Context(), queue.Request{Max: 1, Wait: time.Hour})
			assert.ErrorIs(t, err, queue.ErrClosed)
		},
	}

	for name, group := range map[string]string{"Plain": "", "Sessions": "g"} {
		options := func(lock time.Duration) Options {
			return Options{Entity: Entity{Sessions: group != "", LockDuration: lock}}
		}
		tests["DroppedConnection"+name] = func(t *testing.T) {
			q := create(t, options(minLockDuration))
			send(t, q, inGroup(group, "first"))
			d := receive(t, q)
			inject(t, q.target.path, "disconnect")
			assert.ErrorIs(t, retry.Do(bounded(t), func(ctx context.Context) error { return q.Extend(ctx, []*queue.Delivery{d})[0] }), queue.ErrLeaseLost)
			assert.ErrorIs(t, trySettle(t, q, queue.Settlement{Delivery: d, Action: queue.Ack}), queue.ErrLeaseLost)
			again := receive(t, q)
			assert.Equal(t, d.ID, again.ID)
			ack(t, q, again)

			requireNothing(t, q)
			inject(t, q.target.path, "disconnect") // now while idle
			sendPatiently(t, q, inGroup(group, "second"))
			assert.Equal(t, "second", string(receive(t, q).Body))
		}
		tests["Throttling"+name] = func(t *testing.T) {
			q := create(t, options(time.Minute))
			send(t, q, inGroup(group, "first"))
			d := receive(t, q)
			inject(t, q.target.path, "throttle&ms=60000")
			err := trySend(t, q, inGroup(group, "refused"))
			require.ErrorContains(t, err, "throttling")
			assert.False(t, queue.IsPermanent(err))
			// Left to itself, the SDK would try again and report success without asking the service.
			err = q.Settle(bounded(t), []queue.Settlement{{Delivery: d, Action: queue.Ack}})[0]
			require.Error(t, err)
			assert.False(t, queue.IsPermanent(err))

			inject(t, q.target.path, "throttle&ms=0")
			ack(t, q, d)
			requireNothing(t, q)
			requireCounts(t, q, [3]int{})
			send(t, q, inGroup(group, "second"))
		}
	}
	sideBySide(t, tests)
}
