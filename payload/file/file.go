// Package file keeps payloads in a directory, which producers and consumers must all reach.
//
//	store, err := file.Open("payloads")
//	payloads := &payload.Options{Store: store}
package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/queue"
)

// The umask decides whether the group may write. Others never read a job.
const (
	dirMode  = 0o770
	fileMode = 0o660
)

// Store is a directory with a file for each payload. It implements [payload.Store], and needs no closing.
type Store struct{ dir string }

// Open returns the store in dir, which it creates if need be.
func Open(dir string) (*Store, error) { return open(dir, makeDir) }

// OpenExisting is [Open] that creates nothing. If dir is missing, its error wraps [fs.ErrNotExist].
func OpenExisting(dir string) (*Store, error) {
	return open(dir, func(dir string) error {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		return root.Close()
	})
}

func open(dir string, prepare func(dir string) error) (*Store, error) {
	if dir == "" {
		return nil, queue.Permanent(errors.New("give the payload store a directory, such as payloads"))
	}
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = prepare(dir)
	}
	if err != nil {
		return nil, queue.Permanent(fmt.Errorf("the payload store needs a directory that can be written: %w", err))
	}
	return &Store{dir}, nil
}

// makeDir is [os.MkdirAll] that outlasts a power cut.
func makeDir(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return os.MkdirAll(dir, dirMode)
	}
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	return syncDir(os.Open, parent)
}

func syncDir(open func(string) (*os.File, error), name string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a directory
	}
	dir, err := open(name)
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}

// root opens the directory for a call about key. Opening it each time follows a volume that is
// mounted again, and tells a directory that is away from a payload that is gone.
func (s *Store) root(ctx context.Context, key string) (*os.Root, error) {
	if err := cmp.Or(ctx.Err(), payload.CheckKey(key)); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return nil, s.describe(err)
	}
	return root, nil
}

// Put implements [payload.Store]. It drops the metadata.
func (s *Store) Put(ctx context.Context, key string, data []byte, _ payload.Metadata) error {
	root, err := s.root(ctx, key)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(path.Dir(key), dirMode); err != nil {
		return s.describe(err)
	}
	// No message names the key until Put returns, so the file can be written in place.
	f, err := root.OpenFile(key, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if errors.Is(err, fs.ErrExist) {
		return payload.ErrExists
	}
	if err != nil {
		return s.describe(err)
	}
	_, err = f.Write(data)
	err = cmp.Or(err, f.Sync(), f.Close())
	for dir := key; err == nil && dir != "."; {
		dir = path.Dir(dir)
		err = syncDir(root.Open, dir)
	}
	if err != nil {
		_ = root.Remove(key) // the first error says more
	}
	return s.describe(err)
}

// Get implements [payload.Store].
func (s *Store) Get(ctx context.Context, key string) (io.ReadCloser, int64, error) {
	root, err := s.root(ctx, key)
	if err != nil {
		return nil, 0, err
	}
	defer root.Close()
	size, err := s.size(root, key)
	if err != nil {
		return nil, 0, err
	}
	f, err := root.Open(key)
	if err != nil {
		return nil, 0, s.describe(err)
	}
	return f, size, nil
}

// Delete implements [payload.Store].
func (s *Store) Delete(ctx context.Context, key string) error {
	root, err := s.root(ctx, key)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, err = s.size(root, key); err == nil {
		err = s.describe(root.Remove(key))
	}
	if errors.Is(err, payload.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// size finds only regular files: opening a pipe would block.
func (s *Store) size(root *os.Root, key string) (int64, error) {
	info, err := root.Stat(key)
	switch {
	case err == nil && info.Mode().IsRegular():
		return info.Size(), nil
	case err == nil, errors.Is(err, fs.ErrNotExist), invalidName(err):
		return 0, payload.ErrNotFound
	}
	return 0, s.describe(err)
}

// invalidName reports that no file can have the name. [os.Root] refuses a symbolic link that leads
// outside with an error of its own, which is no system's.
func invalidName(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return !ok || errno == syscall.ENOTDIR || errno == syscall.ENAMETOOLONG || errno == syscall.ELOOP
}

func (s *Store) describe(err error) error {
	if err == nil {
		return nil
	}
	described := fmt.Errorf("payload directory %s: %w", s.dir, err)
	if invalidName(err) || errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrExist) || errors.Is(err, syscall.EROFS) {
		return queue.Permanent(described)
	}
	return described
}
