package sqlite

import (
	"errors"
	"fmt"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/millrace/millrace/queue"
)

var errReadOnly = errors.New("this user may not write to it")

// code returns SQLite's primary result code, or zero for another kind of error.
func code(err error) int {
	if e, ok := errors.AsType[*driver.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

// explain names the file and says what to change.
func explain(path string, err error) error {
	if err == nil {
		return nil
	}
	kind := code(err)
	if errors.Is(err, errReadOnly) {
		kind = codes.SQLITE_READONLY
	}
	switch kind {
	case codes.SQLITE_NOTADB:
		return queue.Permanent(fmt.Errorf("%s is not a SQLite database: choose another file: %w", path, err))
	case codes.SQLITE_CORRUPT:
		return queue.Permanent(fmt.Errorf("%s is damaged: restore a backup, or salvage it with sqlite3's .recover: %w", path, err))
	case codes.SQLITE_CANTOPEN:
		return queue.Permanent(fmt.Errorf("%s cannot be opened: check that its directory exists, and that this user may read and write both: %w", path, err))
	case codes.SQLITE_READONLY:
		return queue.Permanent(fmt.Errorf("%s is read-only: allow writing to it, to its directory and to any -wal and -shm files beside it: %w", path, err))
	case codes.SQLITE_FULL, codes.SQLITE_IOERR:
		return fmt.Errorf("%s cannot be written or read: check the disk and its free space: %w", path, err)
	case codes.SQLITE_BUSY:
		return fmt.Errorf("%s is locked by another program: %w", path, err)
	}
	return fmt.Errorf("%s: %w", path, err)
}
