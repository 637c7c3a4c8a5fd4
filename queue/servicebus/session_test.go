package servicebus

import (
	"fmt"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/queue"
)

func ordered() Options { return Options{Entity: Entity{Sessions: true, LockDuration: minLockDuration}} }

func TestSessions(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"OneSlotServesManyGroups": func(t *testing.T) {
			q := create(t, ordered())
			var messages []queue.Message
			for i := range 40 {
				messages = append(messages, inGroup(fmt.Sprint(i), "job"))
			}
			groups := map[string]bool{}
			for range send(t, q, messages...) {
				d := receive(t, q)
				assert.Zero(t, d.History)
				groups[d.Group] = true
				ack(t, q, d)
			}
			assert.Len(t, groups, len(messages))
		},
		"MoreDelayedGroupsThanAreHeld": func(t *testing.T) {
			q := create(t, Options{ConnectionString: broker(t), Entity: Entity{Sessions: true}})
			var messages []queue.Message
			q.grouped.delayed.Store(maxDelayedSessions - 2)
			for i := range 6 {
				messages = append(messages, inGroup(fmt.Sprint(i), "job"))
			}
			for range send(t, q, messages...) {
				fail(t, q, receive(t, q), time.Hour)
			}
			send(t, q, inGroup("healthy", "job"))
			assert.Equal(t, "healthy", receive(t, q).Group)
			requireNothing(t, q)
			assert.Empty(t, dead(t, q))
		},
		"IdleSessionIsGivenUp": func(t *testing.T) {
			q := create(t, ordered())
			send(t, q, inGroup("g", "first"))
			ack(t, q, receive(t, q))
			send(t, q, inGroup("g", "second")) // q holds the session, and asks for no more
			d := receive(t, open(t, q.target.path, Options{}))
			assert.Equal(t, "second", string(d.Body))
			assert.Zero(t, d.History)
		},
		"DelayOutlastsTheLockAndTheWorker": func(t *testing.T) {
			q := create(t, ordered())
			send(t, q, inGroup("g", "first"), inGroup("g", "second"))
			due := time.Now().Add(minLockDuration + 3*time.Second)
			fail(t, q, receive(t, q), time.Until(due))
			require.NoError(t, q.Close())

			next := open(t, q.target.path, Options{})
			send(t, next, inGroup("other", "unblocked"))
			d := receive(t, next)
			assert.Equal(t, "unblocked", string(d.Body))
			ack(t, next, d)
			d = receive(t, next)
			assert.False(t, time.Now().Before(due), "it came back early")
			assert.Equal(t, "first", string(d.Body))
			assert.Equal(t, queue.History{Failures: 1}, d.History)
		},
		"MaxDeliveryCountDoesNotCutTheBudget": func(t *testing.T) {
			options := ordered()
			options.Entity.MaxDeliveryCount = 4
			q := create(t, options)
			send(t, q, inGroup("g", "first"), inGroup("g", "second"))
			for earlier := range 12 {
				d := receive(t, q)
				require.Equal(t, "first", string(d.Body))
				require.Equal(t, queue.History{Failures: earlier}, d.History)
				require.False(t, d.InPlace)
				fail(t, q, d, 0)
			}
			ack(t, q, receive(t, q))
			assert.Equal(t, "second", string(receive(t, q).Body))
			assert.Empty(t, dead(t, q))
		},
		"LapsedSessionIsLostAndCounted": func(t *testing.T) {
			q := create(t, ordered())
			send(t, q, inGroup("g", "first"), inGroup("g", "second"))
			stale, fresh := receive(t, q), receive(t, q)
			assert.Equal(t, stale.ID, fresh.ID)
			assert.Equal(t, queue.History{LostLeases: 1}, fresh.History)
			assert.ErrorIs(t, q.Extend(bounded(t), []*queue.Delivery{stale})[0], queue.ErrLeaseLost)
			assert.ErrorIs(t, trySettle(t, q, queue.Settlement{Delivery: stale, Action: queue.Ack}), queue.ErrLeaseLost)
			for end := time.Now().Add(fresh.Lease + time.Second); time.Now().Before(end); time.Sleep(fresh.Lease / 6) {
				require.NoError(t, q.Extend(bounded(t), []*queue.Delivery{fresh})[0])
			}
			ack(t, q, fresh)
		},
		"ExpiredJobDoesNotTakeItsGroupWithIt": func(t *testing.T) {
			q := create(t, ordered())
			send(t, q, queue.Message{Group: "g", Expires: time.Now()}, inGroup("g", "second"))
			time.Sleep(1500 * time.Millisecond) // past the shortest native TTL
			d := receive(t, q)
			assert.True(t, d.Expires.Before(time.Now()))
			ack(t, q, d)
			assert.Equal(t, "second", string(receive(t, q).Body))
		},
		"UngroupedJobsRunSideBySideAndAreCopied": func(t *testing.T) {
			q := create(t, ordered())
			send(t, q, text("a"), text("b"))
			a, b := receive(t, q), receive(t, q)
			assert.NotEqual(t, a.ID, b.ID)
			ack(t, q, b)
			fail(t, q, a, time.Second)
			again := receive(t, q)
			assert.Equal(t, []any{a.ID, "", 1, false}, []any{again.ID, again.Group, again.Failures, again.InPlace})
		},
		"RedrivenJobDoesNotOverlapItsGroup": func(t *testing.T) {
			q := create(t, Options{Subscription: "a", Entity: Entity{Sessions: true}})
			send(t, q, inGroup("g", "first"), inGroup("g", "second"))
			bury(t, q, receive(t, q))
			second := receive(t, q)
			redrive(t, q, 1)
			requireNothing(t, q)
			ack(t, q, second)
			assert.Equal(t, "first", string(receive(t, q).Body))
		},
		"PeekAndPurge": func(t *testing.T) {
			q := create(t, Options{Entity: Entity{Sessions: true}})
			send(t, q, inGroup("a", "1"), inGroup("a", "2"), inGroup("b", "3"), text("4"))
			peeked, err := q.Peek(bounded(t), 10)
			require.NoError(t, err)
			assert.Len(t, peeked, 4)
			require.NoError(t, q.Purge(bounded(t)))
			requireCounts(t, q, [3]int{})

			send(t, q, inGroup("a", "running"))
			receive(t, q)
			assert.ErrorContains(t, q.Purge(bounded(t)), "at least 1 ")
		},
		"SnoozesAndRestartsSpendNoDelivery": func(t *testing.T) {
			q := create(t, Options{Entity: Entity{Sessions: true, MaxDeliveryCount: 2}})
			send(t, q, inGroup("g", "job"))
			fail(t, q, receive(t, q), 0)
			for i := range 120 {
				if i%40 == 0 {
					require.NoError(t, q.Close())
					q = open(t, q.target.path, Options{ConnectionString: as(t, "SendListen")})
				}
				d := receive(t, q)
				require.Equal(t, queue.History{Failures: 1}, d.History)
				require.Zero(t, d.Uncounted)
				require.NoError(t, trySettle(t, q, queue.Settlement{Delivery: d, Action: queue.Release, Delay: time.Millisecond, History: d.History}))
			}
		},
		"OnlyALeaseLostWhileRunningCounts": func(t *testing.T) {
			q := create(t, Options{Entity: Entity{Sessions: true, LockDuration: minLockDuration}})
			send(t, q, inGroup("g", "job"))
			fail(t, q, receive(t, q), minLockDuration)
			inject(t, q.target.path, "disconnect") // as when the worker dies of another job
			assert.Equal(t, queue.History{Failures: 1}, receive(t, q).History)
			assert.Equal(t, queue.History{Failures: 1, LostLeases: 1}, receive(t, q).History)
		},
		"DeliveriesByAnEarlierReleaseAreNoLostLeases": func(t *testing.T) {
			q := create(t, Options{Entity: Entity{Sessions: true}})
			ids := send(t, q, inGroup("g", "job"))
			old, err := sdk(t).AcceptSessionForQueue(bounded(t), q.target.path, "g", nil)
			require.NoError(t, err)
			for range 12 {
				messages, err := fetch(bounded(t), old, 1, quietLinger)
				require.NoError(t, err)
				require.NoError(t, old.AbandonMessage(bounded(t), messages[0], &azservicebus.AbandonMessageOptions{
					PropertiesToModify: map[string]any{envelope.Header: "v=1&id=" + ids[0]},
				}))
			}
			closeQuietly(old)
			d := receive(t, q)
			assert.Equal(t, []any{true, 12, 0}, []any{d.InPlace, d.Uncounted, d.LostLeases})
		},
		"StateIsLeftAsItWasFound": func(t *testing.T) {
			q, client := create(t, Options{Entity: Entity{Sessions: true}}), sdk(t)
			lock := func(id string) (other *azservicebus.SessionReceiver) {
				eventually(t, "the session is free", func() bool {
					other, _ = client.AcceptSessionForQueue(bounded(t), q.target.path, id, nil)
					return other != nil
				})
				return other
			}
			for id, state := range map[string][]byte{"ours": nil, "shared": []byte("another program's")} {
				other := lock(id)
				require.NoError(t, other.SetSessionState(bounded(t), state, nil))
				closeQuietly(other)
				send(t, q, inGroup(id, "job"))
				fail(t, q, receive(t, q), 0)
				ack(t, q, receive(t, q))
				left, err := lock(id).GetSessionState(bounded(t), nil)
				require.NoError(t, err)
				assert.Equal(t, state, left)
			}
		},
		"ThrottledSettlementRunsNothingTwice": func(t *testing.T) {
			q := create(t, Options{Entity: Entity{Sessions: true}})
			send(t, q, inGroup("g", "done"), inGroup("h", "dead"), text("retried"))
			cause := queue.Cause{Job: "A", Class: queue.FailedJob, Reason: "boom"}
			var settlements []queue.Settlement
			for range 3 {
				d := receive(t, q)
				action := map[string]queue.Action{"done": queue.Ack, "dead": queue.Bury, "retried": queue.Release}[string(d.Body)]
				settlements = append(settlements, queue.Settlement{Delivery: d, Action: action, Delay: time.Hour, Cause: cause})
			}
			rival := open(t, q.target.path, Options{})
			requireNothing(t, rival) // it now waits for any session that is let go
			inject(t, q.target.path, "throttle&ms=60000")
			for _, err := range q.Settle(bounded(t), settlements) {
				require.Error(t, err)
			}
			inject(t, q.target.path, "throttle&ms=0")
			for _, s := range settlements {
				require.NoError(t, trySettle(t, q, s))
			}
			requireNothing(t, rival)
			requireCounts(t, q, [3]int{0, 1, 1})
			assert.Equal(t, cause, dead(t, q)[0].Cause)
		},
		"ProducerMustSayThatThereAreSessions": func(t *testing.T) {
			q := open(t, create(t, ordered()).target.path, Options{ConnectionString: as(t, "Send")})
			requireRefusal(t, trySend(t, q, inGroup("g", "job")), "Sessions option")
		},
	})
}
