package dashboard

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/payload/file"
	"github.com/millrace/millrace/queue"
)

// unconfirmed is a driver that keeps the letters that it is told to discard.
type unconfirmed struct{ driver }

func (u unconfirmed) WalkDead(ctx context.Context, filter queue.DeadFilter, visit func(queue.DeadLetter) queue.Fate) (int, error) {
	return u.driver.WalkDead(ctx, filter, func(d queue.DeadLetter) queue.Fate {
		visit(d)
		return queue.Keep
	})
}

func TestOnlyDeletedLettersLoseTheirPayloads(t *testing.T) {
	eachDriver(t, func(t *testing.T, q driver) {
		store, err := file.Open(t.TempDir())
		require.NoError(t, err)
		payloads := &payload.Options{Store: store}
		letters := []queue.DeadLetter{failed("Deleted", ""), failed("Redriven", ""), failed("Shared", ""), failed("Stuck", "")}
		for i := range letters {
			letters[i].Body = []byte(`{"Job":"HelloWho"}`)
			require.NoError(t, payloads.Offload(t.Context(), &letters[i].Message))
		}
		bury(t, q, letters...)
		act := func(shown Queue, action, name string) int {
			shown.Name = "q"
			d, err := New([]Queue{shown}, &Options{Logger: quiet})
			require.NoError(t, err)
			defer d.Close()
			p := runBulk(t, d, bulkForm{Action: action, search: search{Job: name}, Before: time.Now().Add(time.Hour)})
			require.Empty(t, p.Error)
			return p.Done
		}
		require.Equal(t, 1, act(Queue{Admin: q, DeletePayloads: payloads}, "delete", "Deleted"))
		require.Equal(t, 1, act(Queue{Admin: q, DeletePayloads: payloads}, "redrive", "Redriven"))
		require.Equal(t, 1, act(Queue{Admin: q}, "delete", "Shared"))
		require.Equal(t, 0, act(Queue{Admin: unconfirmed{q}, DeletePayloads: payloads}, "delete", "Stuck"))
		for _, l := range letters {
			err := payloads.Restore(t.Context(), &l.Message, payload.Budget{})
			require.Equal(t, l.Job == "Deleted", err != nil, "%s: %v", l.Job, err)
		}
	})
}
