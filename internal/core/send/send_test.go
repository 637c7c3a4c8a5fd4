package send_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/internal/core/send"
	"github.com/millrace/millrace/queue"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errDown    = errors.New("down")
	errRefused = queue.Permanent(errors.New("refused"))
)

// service records its calls. A message that answer accepts gets its body as its ID.
type service struct {
	queue.Queue
	limits queue.Limits
	answer func(ctx context.Context, call int, body string) error

	mu    sync.Mutex
	calls [][]queue.Message
}

func newService(answer func(ctx context.Context, call int, body string) error) *service {
	return &service{limits: queue.Limits{MessageBytes: 5, BatchBytes: 8, SendBatch: 3, Calls: 1}, answer: answer}
}

func (s *service) Limits() queue.Limits      { return s.limits }
func (s *service) Size(m *queue.Message) int { return len(m.Body) }

func (s *service) Send(ctx context.Context, messages []queue.Message) (results []queue.Sent) {
	s.mu.Lock()
	s.calls = append(s.calls, slices.Clone(messages))
	call := len(s.calls)
	s.mu.Unlock()
	for _, m := range messages {
		sent := queue.Sent{Err: s.answer(ctx, call, string(m.Body))}
		if sent.Err == nil {
			sent.ID = string(m.Body)
		}
		results = append(results, sent)
	}
	return results
}

// bodies returns each call's bodies, end to end.
func (s *service) bodies() (calls []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, call := range s.calls {
		var text []byte
		for _, m := range call {
			text = append(text, m.Body...)
		}
		calls = append(calls, string(text))
	}
	return calls
}

func messages(bodies ...string) (list []queue.Message) {
	for _, body := range bodies {
		list = append(list, queue.Message{Body: []byte(body)})
	}
	return list
}

func accept(context.Context, int, string) error { return nil }

func acceptSlowly(context.Context, int, string) error {
	time.Sleep(time.Second)
	return nil
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// start makes a send, and returns once it is waiting. The function that it returns gives the result.
func start(ctx context.Context, s *send.Sender, body string) func() queue.Sent {
	result := make(chan queue.Sent, 1)
	go func() { result <- s.Send(ctx, messages(body))[0] }()
	synctest.Wait()
	return func() queue.Sent { return <-result }
}

func outcomeOf(result queue.Sent) queue.Sent {
	outcome := make(chan queue.Sent, 1)
	send.Follow(result, func(sent queue.Sent) { outcome <- sent })
	return <-outcome
}

func TestBatchesKeepWithinTheLimits(t *testing.T) {
	q := newService(accept)
	results := send.New(q).Send(t.Context(), messages("a", "b", "c", "ddddd", "eeee", "toolarge", "f"))
	require.Equal(t, []string{"abc", "ddddd", "eeeef"}, q.bodies())
	require.ErrorIs(t, results[5].Err, queue.ErrTooLarge)
	require.Equal(t, []queue.Sent{{ID: "a"}, {ID: "b"}, {ID: "c"}, {ID: "ddddd"}, {ID: "eeee"}, {ID: "f"}}, slices.Delete(results, 5, 6))
}

func TestWhatArrivesDuringACallIsTheNextBatch(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := newService(acceptSlowly)
		s := send.New(q)
		a, b, c := start(t.Context(), s, "a"), start(t.Context(), s, "b"), start(t.Context(), s, "c")
		require.Equal(t, []queue.Sent{{ID: "a"}, {ID: "b"}, {ID: "c"}}, []queue.Sent{a(), b(), c()})
		require.Equal(t, []string{"a", "bc"}, q.bodies())
	})
}

func TestARepeatIsTheSameSend(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := newService(func(_ context.Context, call int, body string) error {
			if call < 3 && body != "a" {
				return errDown
			}
			return nil
		})
		s, list := send.New(q), messages("a", "b", "c")
		list[2].DedupID = "chosen"
		require.Equal(t, []queue.Sent{{ID: "a"}, {ID: "b"}, {ID: "c"}}, s.Send(t.Context(), list))
		s.Send(t.Context(), messages("b"))

		first := q.calls[0]
		require.Equal(t, [][]queue.Message{first[1:], first[1:]}, q.calls[1:3])
		require.Equal(t, "chosen", first[2].DedupID)
		ids := []string{"", first[0].DedupID, first[1].DedupID, q.calls[3][0].DedupID}
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(ids))), 4, "other sends have other IDs")
	})
}

func TestARefusalAfterALostReplyIsNotCertain(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		results := send.New(newService(func(_ context.Context, call int, body string) error {
			if call == 1 && body == "b" {
				return errDown
			}
			return errRefused
		})).Send(t.Context(), messages("a", "b"))
		require.True(t, queue.IsPermanent(results[0].Err))
		require.EqualError(t, results[1].Err, "refused, after: down")
		require.False(t, queue.IsPermanent(results[1].Err))
	})
}

func TestAnOutageFailsWhatIsWaitingWithoutSendingIt(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := newService(func(context.Context, int, string) error { return errDown })
		results := send.New(q).Send(t.Context(), messages("a", "b", "c", "d"))
		require.Equal(t, slices.Repeat([]queue.Sent{{Err: errDown}}, 4), results)
		require.Equal(t, []string{"abc"}, slices.Compact(q.bodies()))
	})
}

func TestNoAttemptStartsAfterTheCallerHasLeft(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := newService(func(context.Context, int, string) error { return errDown })
		s, ctx := send.New(q), within(t, time.Millisecond)
		between, behind := start(ctx, s, "a"), start(ctx, s, "b")
		require.Equal(t, queue.Sent{Err: context.DeadlineExceeded}, between())
		require.Equal(t, queue.Sent{Err: context.DeadlineExceeded}, behind())
		time.Sleep(time.Minute)
		require.Equal(t, []string{"a"}, q.bodies())
	})
}

func TestASendThatIsUnderWayCanBeFollowedToItsOutcome(t *testing.T) {
	for answer, want := range map[error]queue.Sent{nil: {ID: "a"}, errRefused: {Err: errRefused}, errDown: {Err: context.DeadlineExceeded}} {
		bubble.Test(t, func(t *testing.T) {
			q := newService(func(ctx context.Context, _ int, _ string) error {
				time.Sleep(time.Second)
				assert.NoError(t, ctx.Err())
				return answer
			})
			began := time.Now()
			result := start(within(t, time.Millisecond), send.New(q), "a")()
			require.Equal(t, time.Millisecond, time.Since(began))
			require.ErrorIs(t, result.Err, context.DeadlineExceeded)
			require.False(t, queue.IsPermanent(result.Err))
			require.Equal(t, want, outcomeOf(result))
			time.Sleep(time.Minute)
			require.Equal(t, []string{"a"}, q.bodies())
		})
	}
}

func TestTheRestOfAGroupIsNotMistakenForTheSendBeforeIt(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		list := messages("aaaaa", "bbbbb")
		list[0].Group, list[1].Group = "g", "g"
		results := send.New(newService(acceptSlowly)).Send(within(t, time.Millisecond), list)
		require.Equal(t, queue.Sent{ID: "aaaaa"}, outcomeOf(results[0]))
		require.ErrorContains(t, outcomeOf(results[1]).Err, "to keep its group in order")
	})
}

func TestAnInterruptibleQueueGivesACallerWhoLeavesTheTrueAnswer(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := newService(func(ctx context.Context, call int, _ string) error {
			if call == 2 {
				<-ctx.Done()
				return ctx.Err()
			}
			time.Sleep(time.Second) // too late to be interrupted
			return nil
		})
		q.limits.Interruptible = true
		s, began := send.New(q), time.Now()
		late, leaving, staying := start(within(t, time.Millisecond), s, "a"), start(within(t, 5*time.Second), s, "b"), start(t.Context(), s, "c")
		require.Equal(t, queue.Sent{ID: "a"}, late())
		require.Equal(t, queue.Sent{Err: context.DeadlineExceeded}, leaving())
		require.Equal(t, queue.Sent{ID: "c"}, staying())
		require.Equal(t, []string{"a", "bc", "c"}, q.bodies())
		require.Equal(t, 6*time.Second, time.Since(began))
	})
}

func TestASendInATransactionIsNeitherLeftNorMergedNorRepeated(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		caller := within(t, time.Millisecond)
		q := newService(func(ctx context.Context, _ int, body string) error {
			assert.Same(t, caller, ctx)
			if time.Sleep(time.Second); body == "c" {
				return errDown
			}
			return nil
		})
		q.limits.InTransaction = true
		s := send.New(q)
		a, b, c := start(caller, s, "a"), start(caller, s, "b"), start(caller, s, "c")
		require.Equal(t, []queue.Sent{{ID: "a"}, {ID: "b"}, {Err: errDown}}, []queue.Sent{a(), b(), c()})
		require.Equal(t, []string{"a", "b", "c"}, q.bodies())
	})
}

func TestADriversPanicFailsOnlyItsBatch(t *testing.T) {
	q := newService(func(_ context.Context, call int, _ string) error {
		if call == 1 {
			panic("a bug")
		}
		return nil
	})
	results := send.New(q).Send(t.Context(), messages("aaaaa", "bbbbb"))
	require.EqualError(t, results[0].Err, "the queue's Send panicked: a bug")
	require.False(t, queue.IsPermanent(results[0].Err), "it may have been sent")
	require.Equal(t, queue.Sent{ID: "bbbbb"}, results[1])
	require.Equal(t, []string{"aaaaa", "bbbbb"}, q.bodies())
}
