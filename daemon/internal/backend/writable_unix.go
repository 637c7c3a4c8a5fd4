//go:build unix

package backend

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// checkWritable reports whether this user may write to path or, if it is missing, create it.
func checkWritable(path string) error {
	err := unix.Access(path, unix.W_OK)
	if parent := filepath.Dir(path); errors.Is(err, fs.ErrNotExist) && parent != path {
		return checkWritable(parent)
	}
	if err != nil {
		return fmt.Errorf("this user cannot write to %s: %w", path, err)
	}
	return nil
}
