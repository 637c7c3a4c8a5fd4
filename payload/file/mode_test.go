//go:build unix

package file_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/payload"
)

func TestWhatIsCreatedIsOpenToTheGroupAndClosedToOthers(t *testing.T) {
	top := filepath.Join(t.TempDir(), "new")
	defer syscall.Umask(syscall.Umask(0))
	store := openIn(t, filepath.Join(top, "payloads"))
	require.NoError(t, store.Put(t.Context(), "prefix/key", []byte("x"), payload.Metadata{}))
	_, err := store.State("orders").Swap(t.Context(), "key", "", []byte("x"))
	require.NoError(t, err)

	modes := map[fs.FileMode]int{}
	require.NoError(t, filepath.Walk(top, func(_ string, info os.FileInfo, err error) error {
		if err == nil {
			modes[info.Mode()&^fs.ModeSetgid]++
		}
		return err
	}))
	require.Equal(t, map[fs.FileMode]int{fs.ModeDir | 0o770: 5, 0o660: 3}, modes)
}
