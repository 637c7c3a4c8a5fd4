package sqlite

import (
	"context"
	"fmt"
	"os"
	"runtime"

	"github.com/millrace/millrace/internal/core/retry"
)

// Check returns an error unless this process can store jobs in the file, and warns of a file that
// every user of the machine may read or that has an old schema. It changes nothing.
func (q *Queue) Check(ctx context.Context) (warnings []string, err error) {
	if info, err := os.Stat(q.file.place.path); err == nil && info.Mode()&0o006 != 0 && runtime.GOOS != "windows" {
		warnings = append(warnings, fmt.Sprintf("%s is open to every user who can reach its directory: run chmod o= on it and on its -wal and -shm files", q.file.path))
	}
	if q.file.version < schemaVersion {
		warnings = append(warnings, fmt.Sprintf("%s has schema version %d, in which jobs with chosen IDs are slower: to upgrade it, start a worker or a producer while no other program has it open", q.file.path, q.file.version))
	}
	ctx, cancel := context.WithTimeout(ctx, retry.CallTimeout)
	defer cancel()
	return warnings, q.write(ctx, takeWriteLock)
}

// takeWriteLock changes no row, but fails wherever a real write would be refused.
func takeWriteLock(db conn) error {
	_, err := db.exec(`UPDATE millrace_schema SET version = version WHERE 0`)
	return err
}
