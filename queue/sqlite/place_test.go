//go:build unix

package sqlite_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/sqlite"
)

func TestNoCallSucceedsOnAFileThatIsNoLongerAtItsPath(t *testing.T) {
	for name, disturb := range map[string]func(path string) error{
		"deleted":           os.Remove,
		"moved":             func(path string) error { return os.Rename(path, path+".old") },
		"replaced":          func(path string) error { return errors.Join(os.Remove(path), os.WriteFile(path, nil, 0o600)) },
		"log deleted":       func(path string) error { return os.Remove(path + "-wal") },
		"log index deleted": func(path string) error { return os.Remove(path + "-shm") },
		"directory deleted": func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				path, ctx := tempPath(t), t.Context()
				q := open(t, path, nil)
				tx := begin(t, outsider(t, path))
				sendAll(t, q, queue.Message{})
				held := receiveAll(t, q, queue.Request{})
				idle := make(chan error, 1)
				go func() {
					_, err := q.Receive(ctx, queue.Request{Max: 1, Lease: time.Minute, Wait: 2 * time.Second})
					idle <- err
				}()
				synctest.Wait()
				require.NoError(t, disturb(path))

				_, countErr := q.Counts(ctx)
				_, checkErr := q.Check(ctx)
				_, _, uniqueErr := producer.New(q, nil).EnqueueUnique(ctx, producer.Unique{Key: "key"}, ship)
				for i, err := range []error{
					<-idle, countErr, checkErr, uniqueErr, q.Purge(ctx), q.Extend(ctx, held)[0],
					q.Send(ctx, make([]queue.Message, 1))[0].Err, q.InTx(tx).Send(ctx, make([]queue.Message, 1))[0].Err,
					q.Settle(ctx, []queue.Settlement{{Delivery: held[0], Action: queue.Ack}})[0],
				} {
					require.ErrorContains(t, err, "deleted, moved or replaced", "call %d", i)
				}
			})
		})
	}
}

func TestAFileThatLostItsLogOpensAgainOnceItIsClosed(t *testing.T) {
	path := tempPath(t)
	q := open(t, path, nil)
	ids := sendAll(t, q, queue.Message{})
	require.NoError(t, os.Remove(path+"-wal"))
	_, err := sqlite.Open(t.Context(), path, nil)
	require.ErrorContains(t, err, "jobs.db-wal was deleted")
	require.NoError(t, q.Close())
	require.Equal(t, ids, idsOf(receiveAll(t, open(t, path, nil), queue.Request{})))
}

func TestAFileThatIsMovedBackWorksAgain(t *testing.T) {
	path := tempPath(t)
	q := open(t, path, nil)
	require.NoError(t, os.Rename(path, path+".old"))
	require.Error(t, q.Send(t.Context(), make([]queue.Message, 1))[0].Err)
	require.NoError(t, os.Rename(path+".old", path))
	ids := sendAll(t, q, queue.Message{})
	require.Equal(t, ids, idsOf(receiveAll(t, q, queue.Request{})))
}

func TestANewFileIsClosedToOthersAndTheUmaskDecidesForTheGroup(t *testing.T) {
	for umask, want := range map[int]os.FileMode{0o000: 0o660, 0o002: 0o660, 0o022: 0o640, 0o077: 0o600} {
		path := tempPath(t)
		before := syscall.Umask(umask)
		open(t, path, nil)
		syscall.Umask(before)
		for _, suffix := range []string{"", "-wal", "-shm"} {
			info, err := os.Stat(path + suffix)
			require.NoError(t, err)
			require.Equal(t, want, info.Mode(), "jobs.db%s under umask %03o", suffix, umask)
		}
	}
}

func TestCheckWarnsOfAnOldFileThatOthersCanRead(t *testing.T) {
	path := tempPath(t)
	require.NoError(t, open(t, path, nil).Close())
	require.NoError(t, os.Chmod(path, 0o644))
	warnings, err := open(t, path, nil).Check(t.Context())
	require.NoError(t, err)
	require.Len(t, warnings, 1)
	require.Contains(t, warnings[0], "chmod o=")
}

func TestTheDocumentedBackupEndsWhileJobsArriveAndHoldsAllThatCameBefore(t *testing.T) {
	manual, err := os.ReadFile("../../docs/sqlite.md")
	require.NoError(t, err)
	statement := regexp.MustCompile(`sqlite3 .*"(.* 'copy.db')"`).FindSubmatch(manual)
	require.NotNil(t, statement)
	t.Chdir(t.TempDir())

	q := open(t, "jobs.db", &sqlite.Options{NoSync: true})
	sendAll(t, q, queue.Message{Body: make([]byte, 20<<20), NotBefore: time.Now().Add(time.Hour)})
	var accepted atomic.Int64
	var copied atomic.Bool
	var load, started sync.WaitGroup
	started.Add(1)
	load.Go(func() {
		for !copied.Load() {
			assert.NoError(t, q.Send(t.Context(), make([]queue.Message, 1))[0].Err)
			if accepted.Add(1) == 100 {
				started.Done()
			}
		}
	})
	started.Wait()
	before := accepted.Load()
	_, err = outsider(t, "jobs.db").Exec(string(statement[1]))
	copied.Store(true)
	load.Wait()
	require.NoError(t, err)

	require.Equal(t, 1, scalar(t, outsider(t, "copy.db"), `SELECT integrity_check = 'ok' FROM pragma_integrity_check`))
	counts, err := open(t, "copy.db", nil).Counts(t.Context())
	require.NoError(t, err)
	require.GreaterOrEqual(t, int64(*counts.Ready), before)
	require.Equal(t, 1, *counts.Delayed)
}
