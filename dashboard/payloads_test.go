package dashboard

import (
	"compress/flate"
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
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

func TestAQueuesOwnPayloadOptionsAreUsed(t *testing.T) {
	eachDriver(t, func(t *testing.T, driver driver) {
		store, err := file.Open(t.TempDir())
		require.NoError(t, err)
		for _, c := range []struct {
			cleanup           payload.Cleanup
			override, deleted bool
		}{{payload.DeleteUnshared, false, true}, {payload.DeleteNever, false, false}, {payload.DeleteNever, true, true}} {
			payloads := &payload.Options{Store: store, Cleanup: c.cleanup}
			letter := failed("A", "")
			letter.Body = []byte(`{"Job":"A"}`)
			require.NoError(t, payloads.Offload(t.Context(), &letter.Message))
			bury(t, driver, letter)
			shown := Queue{Name: "q", Admin: millrace.With(driver, &millrace.Options{Payloads: payloads})}
			if c.override {
				shown.DeletePayloads = payloads
			}
			d, err := New([]Queue{shown}, &Options{Logger: quiet})
			require.NoError(t, err)
			t.Cleanup(d.Close)
			require.Equal(t, 1, runBulk(t, d, bulkForm{Action: "delete", Before: time.Now().Add(time.Hour)}).Done)
			require.Equal(t, c.deleted, payloads.Restore(t.Context(), &letter.Message, payload.Budget{}) != nil, "%+v", c)
		}
	})
}

type deflate struct{}

func (deflate) Name() string                                  { return "deflate" }
func (deflate) NewWriter(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, 1) }
func (deflate) NewReader(r io.Reader) (io.ReadCloser, error)  { return flate.NewReader(r), nil }

func TestACustomCompressorsLettersAreShownAndRedrivenByGroup(t *testing.T) {
	eachDriver(t, func(t *testing.T, driver driver) {
		q := millrace.With(driver, &millrace.Options{Payloads: &payload.Options{Compressor: deflate{}, CompressIf: payload.Always()}})
		letter := queue.DeadLetter{Cause: queue.Cause{Class: queue.External}}
		letter.Body = []byte(`{"Job":"Fetch","Properties":{"URL":"https://a.example/b?sig=SECRET"}}`)
		require.NoError(t, q.Payloads().Pack(t.Context(), q, &letter.Message))
		bury(t, q, letter)
		d := open(t, q, Options{})

		shown := get[letterDetail](t, d, letterAddress(get[letterList](t, d, "/letters?queue=q").Letters[0].Key)).Body
		require.Equal(t, []string{"Fetch", `{"URL":"https://a.example/b?…"}`}, []string{shown.Job, shown.Text})
		group := get[groupList](t, d, "/groups?queue=q").Groups[0]
		require.Equal(t, 1, runBulk(t, d, bulkForm{Action: "redrive", Group: group.Key, Before: time.Now().Add(time.Hour)}).Done)
	})
}
