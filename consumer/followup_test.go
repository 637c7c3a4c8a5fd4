package consumer_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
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
