package orphan_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/core/orphan"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/payload/file"
	"github.com/millrace/millrace/queue"
)

type panickingStore struct{ *file.Store }

func (panickingStore) Delete(context.Context, string) error { panic("a bug") }

func TestAStoresPanicIsAnError(t *testing.T) {
	store, err := file.Open(t.TempDir())
	require.NoError(t, err)
	orphans := orphan.List{Payloads: &payload.Options{Store: panickingStore{store}}}
	m := queue.Message{Body: []byte(`{"Job":"Resize"}`)}
	require.NoError(t, orphans.Payloads.Offload(t.Context(), &m))
	orphans.Add(&m)
	require.ErrorContains(t, orphans.Delete(t.Context()), "panicked: a bug")
}
