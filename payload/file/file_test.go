package file_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/payload/file"
	"github.com/millrace/millrace/payload/storetest"
	"github.com/millrace/millrace/queue"
)

func openIn(t *testing.T, dir string) *file.Store {
	t.Helper()
	store, err := file.Open(dir)
	require.NoError(t, err)
	return store
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) payload.Store { return openIn(t, filepath.Join(t.TempDir(), "new", "payloads")) })
}

func TestOpenNeedsADirectory(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, nil, 0o600))
	for _, dir := range []string{"", name, filepath.Join(name, "below")} {
		_, err := file.Open(dir)
		require.ErrorContains(t, err, "directory")
		require.True(t, queue.IsPermanent(err))
	}
}

func TestASymbolicLinkDoesNotLeadOut(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(outside, "other"), []byte("x"), 0o600))
	require.NoError(t, os.Symlink(outside, filepath.Join(dir, "out")))
	require.NoError(t, os.Symlink(filepath.Join(outside, "other"), filepath.Join(dir, "other")))
	store := openIn(t, dir)
	for _, key := range []string{"out/other", "other"} {
		_, _, err := store.Get(t.Context(), key)
		require.ErrorIs(t, err, payload.ErrNotFound)
		require.NoError(t, store.Delete(t.Context(), key))
	}
	require.True(t, queue.IsPermanent(store.Put(t.Context(), "out/new", nil, payload.Metadata{})))
	entries, err := os.ReadDir(outside)
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

func TestADirectoryThatIsAwayIsAnOutage(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "payloads")
	options := &payload.Options{Store: openIn(t, dir)}
	m := queue.Message{Body: []byte("x")}
	require.NoError(t, options.Offload(t.Context(), &m))

	require.NoError(t, os.Rename(dir, dir+".away"))
	require.ErrorIs(t, options.Restore(t.Context(), &m, payload.Budget{}), payload.ErrUnavailable)
	require.NoError(t, os.Rename(dir+".away", dir))
	require.NoError(t, options.Restore(t.Context(), &m, payload.Budget{}))
	require.Equal(t, "x", string(m.Body))
}

func TestLookingCreatesNothing(t *testing.T) {
	dir := t.TempDir()
	_, err := file.OpenExisting(filepath.Join(dir, "payloads"))
	require.ErrorIs(t, err, fs.ErrNotExist)

	store, err := file.OpenExisting(dir)
	require.NoError(t, err)
	entry, err := store.State("orders").Get(t.Context(), "key")
	require.NoError(t, err)
	require.Zero(t, entry)
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries)
}
