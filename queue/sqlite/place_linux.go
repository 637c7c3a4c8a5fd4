package sqlite

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// surelyAt reports whether the file at path is the opened one, without asking for its times. Since
// Linux 6.13, reading them makes the next write store new ones, which slows every commit.
func surelyAt(path string, opened os.FileInfo) bool {
	var now unix.Statx_t
	was := opened.Sys().(*syscall.Stat_t)
	return unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO, &now) == nil &&
		now.Ino == was.Ino && unix.Mkdev(now.Dev_major, now.Dev_minor) == uint64(was.Dev) //nolint:unconvert // Dev is narrower on MIPS
}
