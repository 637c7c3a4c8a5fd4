package consumer_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue/memory"
)

type Mail struct {
	To string
	CC []string
}

func (*Mail) Execute(context.Context) error { return nil }

func TestFollowUpIsSentAsItWasWhenItWasNamed(t *testing.T) {
	withRig(t, func(r *rig) {
		r.enqueue(Work{})
		r.do = func(ctx context.Context, _ int) error {
			mail, options := &Mail{CC: make([]string, 1)}, make([]producer.Option, 1)
			for _, to := range []string{"a", "b", "c"} {
				mail.To, mail.CC[0], options[0] = to, to, producer.Header("to", to)
				assert.NoError(r, consumer.Then(ctx, mail, options...))
			}
			return nil
		}
		var seen []job.Job
		watch := func(next producer.Handler) producer.Handler {
			return func(ctx context.Context, jobs []producer.Outgoing) []producer.Result {
				seen = append(seen, jobs[0].Job)
				return next(ctx, jobs)
			}
		}
		r.drain(consumer.Options{MaxJobs: 1, FollowUps: &producer.Options{Middleware: []producer.Middleware{watch}}})

		require.Len(r, r.waiting(), 3)
		for i, to := range []string{"a", "b", "c"} {
			m := r.waiting()[i]
			assert.JSONEq(r, `{"Job":"Mail","Properties":{"To":"`+to+`","CC":["`+to+`"]}}`, string(m.Body))
			assert.Equal(r, to, m.Headers["to"])
			assert.Equal(r, &Mail{To: to, CC: []string{to}}, seen[i], "what middleware sees")
		}
	})
}

func TestAFollowUpTakesOverItsParentsKey(t *testing.T) {
	withRig(t, func(r *rig) {
		key := producer.Unique{Key: "poll"}
		r.do = func(ctx context.Context, n int) error {
			return consumer.FollowUp{Unique: key}.Then(ctx, Work{N: n + 1}, producer.Delay(time.Hour))
		}
		p := producer.New(r.mem, nil)
		_, _, err := p.EnqueueUnique(r.Context(), key, Work{})
		require.NoError(r, err)
		for _, source := range []consumer.Source{{Queue: r.mem}, {Queue: r.q, State: r.mem.State()}} {
			require.NoError(r, r.consumer(consumer.Options{}, source).Drain(r.Context()))
			holder, duplicate, err := p.EnqueueUnique(r.Context(), key, Work{})
			require.NoError(r, err)
			require.True(r, duplicate)
			require.Equal(r, counts{delayed: 1}, r.counts())
			require.Equal(r, r.waiting()[0].ID, holder)
			pass(time.Hour)
		}
	})
}

func TestAFollowUpKeepsOnlyTheUsersHeaders(t *testing.T) {
	withRig(t, func(r *rig) {
		other := memory.New()
		r.do = func(ctx context.Context, _ int) error {
			return errors.Join(
				consumer.FollowUp{Queue: other, KeepHeaders: true}.Then(ctx, Other{}, producer.Header("step", "2")),
				consumer.FollowUp{Queue: other}.Then(ctx, Other{}))
		}
		_, _, err := producer.New(r.mem, nil).EnqueueUnique(r.Context(), producer.Unique{Key: "k"}, Work{}, producer.Header("tenant", "a"), producer.Header("step", "1"))
		require.NoError(r, err)
		r.drain(consumer.Options{State: r.mem.State()})
		sent, err := other.Peek(r.Context(), 10)
		require.NoError(r, err)
		require.Len(r, sent, 2)
		require.Equal(r, map[string]string{"tenant": "a", "step": "2"}, sent[0].Headers)
		require.Empty(r, sent[1].Headers)
		require.Equal(r, counts{}, r.counts())
	})
}
