package claim_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/internal/core/claim"
	"github.com/millrace/millrace/internal/faulty"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/state"
)

func increment(n *int) claim.Step {
	*n++
	return claim.Write
}

func TestConflictsAreWaitedOut(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		calm, swaps := time.Now().Add(5*time.Second), 0
		store := &faulty.State{Store: memory.New().State(), Around: func(_ context.Context, call faulty.Call, act func()) error {
			if call == faulty.Swap && time.Now().Before(calm) {
				swaps++
				require.Less(t, swaps, 50)
				return state.ErrConflict
			}
			act()
			return nil
		}}
		require.NoError(t, claim.Open[int](store, "n").Update(t.Context(), increment))
		n, err := claim.Open[int](store, "n").Read(t.Context())
		require.NoError(t, err)
		require.Equal(t, 1, n)
	})
}

func TestAnUnreadableRecordIsLeftAsItIs(t *testing.T) {
	store := memory.New().State()
	_, err := store.Swap(t.Context(), "n", "", []byte("{"))
	require.NoError(t, err)
	require.ErrorIs(t, claim.Open[int](store, "n").Update(t.Context(), increment), claim.ErrUnreadable)
	entry, err := store.Get(t.Context(), "n")
	require.NoError(t, err)
	require.Equal(t, "{", string(entry.Value))
}
