package consumer_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/strategy"
)

// endings records the calls of OnEnd, which returns what answer does.
type endings struct {
	answer func() error
	mu     sync.Mutex
	heard  []consumer.Ending
}

func (e *endings) onEnd(_ context.Context, ending consumer.Ending) error {
	e.mu.Lock()
	e.heard = append(e.heard, ending)
	e.mu.Unlock()
	if e.answer == nil {
		return nil
	}
	return e.answer()
}

func TestOnEndHearsOfEveryWayToEnd(t *testing.T) {
	const body = `{"Job":"Work","Properties":{"N":7}}`
	for name, c := range map[string]struct {
		message queue.Message
		returns error
		rule    behavior.Behavior
		status  queue.Status
		class   queue.Class
		job     string
		ran     bool
	}{
		"success":      {status: queue.Succeeded, job: "Work", ran: true},
		"last failure": {returns: errBoom, rule: behavior.RequeueUntil(3, behavior.ActionDeadLetter, strategy.None()), status: queue.Dead, class: queue.FailedJob, job: "Work", ran: true},
		"no retry":     {returns: job.NoRetry(errBoom), status: queue.Dead, class: queue.FailedJob, job: "Work", ran: true},
		"delete":       {returns: errBoom, rule: behavior.Delete(), status: queue.Deleted, class: queue.FailedJob, job: "Work", ran: true},
		"expiry":       {message: queue.Message{Expires: time.Unix(1, 0)}, status: queue.Expired, job: "Work"},
		"lost leases":  {message: queue.Message{History: queue.History{LostLeases: 10}}, status: queue.Dead, class: queue.LostLeases, job: "Work"},
		"bad message":  {message: queue.Message{Body: []byte("?")}, status: queue.Dead, class: queue.BadMessage},
		"unknown job":  {message: queue.Message{Body: []byte(`{"Job":"New"}`), History: queue.History{Bounces: 40}}, status: queue.Dead, class: queue.UnknownJob, job: "New"},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				if c.message.ID, c.message.Headers = "id", map[string]string{"tenant": "a"}; c.message.Body == nil {
					c.message.Body = []byte(body)
				}
				require.NoError(r, r.mem.Send(r.Context(), []queue.Message{c.message})[0].Err)
				r.returns(c.returns)
				e := endings{answer: func() error {
					assert.Equal(r, counts{running: 1}, r.counts(), "the message is still there")
					return nil
				}}
				options := consumer.Options{OnEnd: e.onEnd, FailedJob: c.rule}
				require.NoError(r, r.consumer(options, consumer.Source{Name: "mail", Queue: r.q}).Drain(r.Context()))

				require.Len(r, e.heard, 1)
				got := e.heard[0]
				require.Equal(r, []string{"id", c.job, "mail", "a", string(c.status), string(c.class)},
					[]string{got.ID, got.Name, got.Queue, got.Headers["tenant"], string(got.Status), string(got.Class)})
				require.Equal(r, c.class != "", got.Err != nil)
				if c.returns != nil {
					require.ErrorIs(r, got.Err, errBoom)
				}
				if require.Equal(r, c.ran, got.Job != nil); c.ran {
					require.Equal(r, 7, got.Job.(Work).N)
				}
			})
		})
	}
}

func TestOnEndIsRepeatedWithoutRunningTheJobAgain(t *testing.T) {
	withRig(t, func(r *rig) {
		r.enqueue(Work{})
		e := endings{answer: func() error {
			if r.now() < 90*time.Second {
				return errDown
			}
			return nil
		}}
		c := r.consumer(consumer.Options{OnEnd: e.onEnd})
		r.start(c)
		pass(time.Minute)
		require.ErrorIs(r, c.Health(), errDown)
		pass(time.Minute)
		require.NoError(r, c.Health())
		require.Len(r, r.runs(), 1)
		require.Equal(r, counts{}, r.counts())
	})
}

func TestAJobDoesNotEndWhileOnEndKeepsFailing(t *testing.T) {
	for _, returns := range []error{nil, job.NoRetry(errBoom)} {
		withRig(t, func(r *rig) {
			r.enqueue(Work{})
			r.returns(returns)
			e := endings{answer: func() error { return errDown }}
			require.ErrorIs(r, r.consumer(consumer.Options{OnEnd: e.onEnd}).Drain(r.Context()), errDown)
			require.Equal(r, counts{delayed: 1}, r.counts())
			require.Zero(r, r.waiting()[0].History)

			stop := r.start(r.consumer(consumer.Options{OnEnd: e.onEnd}))
			pass(90 * time.Second)
			stop()
			require.Len(r, r.runs(), 2)
			require.Len(r, r.waiting(), 1, "a shutdown does not end it either")
			require.Zero(r, r.waiting()[0].History)
		})
	}
}

func TestAJobEndsIfOnEndGivesUp(t *testing.T) {
	for _, answer := range []func() error{func() error { return job.NoRetry(errBoom) }, func() error { panic(errBoom) }} {
		withRig(t, func(r *rig) {
			r.enqueue(Work{})
			e := endings{answer: answer}
			r.drain(consumer.Options{OnEnd: e.onEnd})
			require.Len(r, e.heard, 1)
			require.Equal(r, counts{}, r.counts())
			require.Contains(r, r.logged(), "the job ends all the same")
		})
	}
}

func TestAJobWhoseFollowUpIsRefusedIsNotSaidToHaveSucceeded(t *testing.T) {
	withRig(t, func(r *rig) {
		closed := memory.New()
		require.NoError(r, closed.Close())
		r.do = func(ctx context.Context, _ int) error { return consumer.FollowUp{Queue: closed}.Then(ctx, Other{}) }
		r.enqueue(Work{})
		var e endings
		r.drain(consumer.Options{OnEnd: e.onEnd, FailedJob: behavior.DeadLetter()})
		require.Len(r, e.heard, 1)
		require.Equal(r, queue.Dead, e.heard[0].Status)
		require.ErrorIs(r, e.heard[0].Err, queue.ErrClosed)
	})
}

// impatient is a driver that makes a dead letter of every release.
type impatient struct{ queue.Queue }

func (q impatient) Settle(ctx context.Context, settlements []queue.Settlement) []error {
	s := settlements[0]
	s.Action, s.Cause.Reason = queue.Bury, "cut short"
	s.Delivery.Buried = &s.Cause
	return q.Queue.Settle(ctx, []queue.Settlement{s})
}

func TestADriversOwnDeadLetterIsAnEndingLikeAnyOther(t *testing.T) {
	withRig(t, func(r *rig) {
		q, store := impatient{r.q}, memory.New().State()
		p := producer.New(q, &producer.Options{State: store})
		_, _, err := p.EnqueueUnique(r.Context(), producer.Unique{Key: "k"}, Work{})
		require.NoError(r, err)
		r.returns(errBoom)
		var e endings
		c := r.consumer(consumer.Options{OnEnd: e.onEnd, State: store}, consumer.Source{Queue: q})
		require.NoError(r, c.Drain(r.Context()))

		require.Len(r, e.heard, 1)
		require.Equal(r, []string{"Work", "dead", "cut short"}, []string{e.heard[0].Name, string(e.heard[0].Status), e.heard[0].Err.Error()})
		require.EqualValues(r, 1, c.Stats().Snapshot().DeadLettered)
		_, duplicate, err := p.EnqueueUnique(r.Context(), producer.Unique{Key: "k"}, Work{})
		require.NoError(r, err)
		require.False(r, duplicate)
	})
}

func TestARuleSeesTheEnqueueTimeAndTheHeaders(t *testing.T) {
	withRig(t, func(r *rig) {
		r.enqueue(Work{}, producer.Header("tenant", "a"))
		r.returns(errBoom)
		r.start(r.consumer(consumer.Options{FailedJob: behavior.Func(func(c behavior.Case) behavior.Decision {
			if c.Headers["tenant"] == "a" && time.Since(c.Enqueued) < 150*time.Minute {
				return behavior.Decision{Action: behavior.ActionRequeue, Delay: time.Hour}
			}
			return behavior.Decision{Action: behavior.ActionDeadLetter}
		})}))
		pass(24 * time.Hour)
		require.Len(r, r.runs(), 4)
	})
}
