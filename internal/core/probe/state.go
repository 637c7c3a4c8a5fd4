package probe

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/core/claim"
	"github.com/millrace/millrace/state"
)

// State tries compare-and-swap under a key of its own, and deletes the key.
func State(ctx context.Context, store state.Store) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	key := "probe-" + strings.ToLower(rand.Text())
	first, err := store.Swap(ctx, key, "", []byte("1"))
	if err != nil {
		return fmt.Errorf("writing a key: %w", err)
	}
	defer func() {
		if deleteErr := claim.Open[int](store, key).Finish(func(*int) claim.Step { return claim.Delete }); deleteErr != nil {
			err = cmp.Or(err, fmt.Errorf("deleting the key %s: %w", key, deleteErr))
		}
	}()
	second, err := store.Swap(ctx, key, first, []byte("2"))
	if err != nil {
		return fmt.Errorf("changing a key: %w", err)
	}
	for what, version := range map[string]string{"as new": "", "at an old version": first} {
		if _, err := store.Swap(ctx, key, version, []byte("3")); !errors.Is(err, state.ErrConflict) {
			return fmt.Errorf("writing an existing key %s: %w", what, cmp.Or(err, errors.New("it was allowed, so replicas would not agree")))
		}
	}
	entry, err := store.Get(ctx, key)
	if err != nil || string(entry.Value) != "2" || entry.Version != second {
		return fmt.Errorf("reading a key: %w", cmp.Or(err, errors.New("it is not as it was last written")))
	}
	for _, err := range store.Keys(ctx, key) {
		if err != nil {
			return fmt.Errorf("listing keys: %w", err)
		}
		return nil
	}
	return errors.New("listing keys: the new key is not among them")
}
