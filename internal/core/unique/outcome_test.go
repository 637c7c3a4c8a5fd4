package unique_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/core/unique"
	"github.com/millrace/millrace/internal/faulty"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/payload/file"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/queue/sqlite"
	"github.com/millrace/millrace/state"
)

type database interface {
	queue.Queue
	queue.Admin
	state.Holder
}

func onEachDatabase(t *testing.T, test func(*testing.T, database)) {
	t.Run("memory", func(t *testing.T) { test(t, memory.New()) })
	t.Run("sqlite", func(t *testing.T) {
		q, _ := openSQLite(t)
		test(t, q)
	})
}

func waitingIn(t *testing.T, q database) []queue.Message {
	messages, err := q.Peek(t.Context(), 100_000)
	require.NoError(t, err)
	return messages
}

func TestRepeatingAfterShortDeadlinesStoresEachKeysJobOnce(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, q database) {
		for _, target := range []queue.Queue{q, struct{ database }{q}} { // committed, and claimed
			const callers, keys = 8, 25
			p := producer.New(target, nil)
			var group sync.WaitGroup
			for caller := range callers {
				group.Go(func() {
					for i := range keys {
						u := producer.Unique{Key: fmt.Sprintf("%T %d %d", target, caller, i), Window: time.Hour}
						for limit, err := 5*time.Microsecond, errDown; err != nil; limit += limit / 2 {
							ctx, cancel := context.WithTimeout(t.Context(), limit)
							_, _, err = p.EnqueueUnique(ctx, u, work)
							if cancel(); err != nil && !assert.ErrorIs(t, err, context.DeadlineExceeded) {
								return
							}
						}
					}
				})
			}
			group.Wait()
			require.Equal(t, callers*keys, len(waitingIn(t, q)))
			require.NoError(t, q.Purge(t.Context()))
		}
	})
}

func TestAKeyThatCannotBeStoredLeavesNoJob(t *testing.T) {
	q, db := openSQLite(t)
	_, err := db.Exec(`CREATE TRIGGER refuse BEFORE INSERT ON millrace_state BEGIN SELECT raise(ABORT, 'refused'); END`)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, _, err = producer.New(q, nil).EnqueueUnique(ctx, key, work)
	require.Error(t, err)
	require.Empty(t, waitingIn(t, q))
}

func TestTheClaimFollowsASendThatOutlastsItsCaller(t *testing.T) {
	for name, c := range map[string]struct {
		arrives   bool
		reply     error
		duplicate bool
		jobs      int
	}{
		"stored":  {arrives: true, duplicate: true, jobs: 1},
		"refused": {reply: queue.Permanent(errDown), jobs: 1},
		"unknown": {arrives: true, reply: errDown, jobs: 2},
	} {
		t.Run(name, func(t *testing.T) {
			inSite(t, func(s site) {
				ctx, cancel := context.WithTimeout(s.Context(), time.Second)
				defer cancel()
				began := time.Now()
				_, _, err := s.producer(onSend(func(act func()) error {
					if time.Sleep(25 * time.Second); c.arrives { // longer than a claim lasts
						act()
					}
					return c.reply
				})).EnqueueUnique(ctx, key, work)
				require.ErrorIs(s, err, context.DeadlineExceeded)
				require.Equal(s, time.Second, time.Since(began))

				duplicate := !s.sends(key)
				time.Sleep(time.Minute)
				require.Equal(s, c.duplicate, duplicate)
				require.Len(s, s.waiting(), c.jobs)
			})
		})
	}
}

func TestAClaimThatIsCutShortHoldsNobodyUp(t *testing.T) {
	inSite(t, func(s site) {
		ctx, cancel := context.WithCancel(s.Context())
		_, _, err := s.producer(func(callCtx context.Context, call faulty.Call, act func()) error {
			if act(); call == faulty.Swap {
				cancel()
			}
			return callCtx.Err()
		}).EnqueueUnique(ctx, key, work)
		require.ErrorIs(s, err, context.Canceled)
		require.Zero(s, countKeys(s, s.store))
	})
}

func TestACommittedJobPassesTheMiddlewareAndADuplicateLeavesNoPayload(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, q database) {
		dir := t.TempDir()
		store, err := file.Open(dir)
		require.NoError(t, err)
		var arrived sync.WaitGroup
		arrived.Add(2)
		var calls atomic.Int32
		rebuild := func(next producer.Handler) producer.Handler {
			return func(_ context.Context, jobs []producer.Outgoing) []producer.Result {
				if calls.Add(1) <= 2 {
					arrived.Done()
					arrived.Wait() // both callers have found the key free
				}
				m := jobs[0].Message
				m.Headers["tenant"] = "a"
				return next(t.Context(), []producer.Outgoing{{Job: jobs[0].Job, Message: m}})
			}
		}
		p := producer.New(q, &producer.Options{
			Middleware: []producer.Middleware{rebuild},
			Payloads:   &payload.Options{Store: store, OffloadIf: func(*queue.Message) bool { return true }},
		})
		var ids [3]string
		var duplicates [3]bool
		enqueue := func(i int) {
			var err error
			ids[i], duplicates[i], err = p.EnqueueUnique(t.Context(), producer.Unique{Key: "key", Window: time.Hour}, work)
			assert.NoError(t, err)
		}
		var group sync.WaitGroup
		group.Go(func() { enqueue(0) })
		enqueue(1)
		group.Wait()
		enqueue(2)

		stored := waitingIn(t, q)
		require.Len(t, stored, 1)
		require.Equal(t, slices.Repeat([]string{stored[0].ID}, 3), ids[:])
		require.ElementsMatch(t, []bool{false, true, true}, duplicates[:])
		require.Subset(t, stored[0].Headers, map[string]string{"tenant": "a", unique.Header: unique.Window})
		require.EqualValues(t, 2, calls.Load(), "a key that is known to be held stops the job before the middleware")
		payloads, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Len(t, payloads, 1)
	})
}

func TestMiddlewareThatTakesAJobElsewhereStillHoldsItsKey(t *testing.T) {
	divert := func(producer.Handler) producer.Handler {
		return func(context.Context, []producer.Outgoing) []producer.Result {
			return []producer.Result{{ID: "elsewhere"}}
		}
	}
	q := memory.New()
	_, _, err := producer.New(q, &producer.Options{Middleware: []producer.Middleware{divert}}).EnqueueUnique(t.Context(), key, work)
	require.NoError(t, err)
	require.Equal(t, "elsewhere", requireSends(t, q, false))
}

type refusingWrapper struct{ *sqlite.Queue }

func (refusingWrapper) Send(context.Context, []queue.Message) []queue.Sent {
	return []queue.Sent{{Err: queue.Permanent(errDown)}}
}

func TestAUniqueJobDoesNotGoAroundAWrappersSend(t *testing.T) {
	q, _ := openSQLite(t)
	_, _, err := producer.New(refusingWrapper{q}, nil).EnqueueUnique(t.Context(), key, work)
	require.ErrorIs(t, err, errDown)
	requireSends(t, q, true)
}

func TestAJobThatOutlivesAPurgeKeepsItsKey(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, q database) {
		purgeFirst := func(next producer.Handler) producer.Handler {
			return func(ctx context.Context, jobs []producer.Outgoing) []producer.Result {
				assert.NoError(t, q.Purge(ctx))
				return next(ctx, jobs)
			}
		}
		for _, target := range []queue.Queue{q, struct{ database }{q}} {
			_, _, err := producer.New(target, &producer.Options{Middleware: []producer.Middleware{purgeFirst}}).EnqueueUnique(t.Context(), key, work)
			require.NoError(t, err)
			require.NoError(t, producer.New(q, nil).FreeUniqueKeys(t.Context()))
			requireSends(t, q, false)
			require.NoError(t, q.Purge(t.Context()))
		}
	})
}

func TestKeysAndJobsAgreeAfterAPurgeAmidEnqueues(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, q database) {
		p := producer.New(q, nil)
		_, err := p.EnqueueAll(t.Context(), slices.Repeat([]job.Job{work}, 30_000))
		require.NoError(t, err)
		var purged atomic.Bool
		var group sync.WaitGroup
		group.Go(func() {
			assert.NoError(t, q.Purge(t.Context()))
			purged.Store(true)
		})
		keys := 0
		for ; keys < 1000 && !purged.Load(); keys++ {
			_, _, err := p.EnqueueUnique(t.Context(), producer.Unique{Key: fmt.Sprint(keys)}, work)
			require.NoError(t, err)
		}
		group.Wait()
		enqueueKeys(t, p, keys, func(i int) producer.Unique { return producer.Unique{Key: fmt.Sprint(i)} })
		require.Equal(t, keys, len(waitingIn(t, q)))
	})
}

func TestAPurgeFreesAKeyWhoseJobHasVanished(t *testing.T) {
	q, db := openSQLite(t)
	requireSends(t, q, true)
	_, err := db.Exec(`DELETE FROM millrace_fresh`)
	require.NoError(t, err)
	require.NoError(t, q.Purge(t.Context()))
	requireSends(t, q, true)
}

func TestSQLiteFreesAKeyWithItsJobThoughTheConsumerCouldNot(t *testing.T) {
	q, _ := openSQLite(t)
	for _, result := range []error{nil, job.NoRetry(errors.New("failed"))} {
		requireSends(t, q, true)
		stateless := &faulty.Queue{Queue: q}
		require.NoError(t, consumer.New(stateless, registry(func() error { return result }), &consumer.Options{Logger: quiet}).Drain(t.Context()))
		require.Zero(t, countKeys(t, q.State()))
	}
}
