package sqlite_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/sqlite"
)

const selectVersion = `SELECT version FROM millrace_schema`

// version1 returns a copy of a file that the first release wrote.
func version1(t *testing.T) string {
	data, err := os.ReadFile("../../internal/format/testdata/v1/sqlite.db")
	require.NoError(t, err)
	path := tempPath(t)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func requireVersion1Jobs(t *testing.T, q *sqlite.Queue) {
	waiting, err := q.Peek(t.Context(), 100)
	require.NoError(t, err)
	require.Len(t, waiting, 10)
	for _, m := range waiting {
		j, err := q.Lookup(t.Context(), m.ID)
		require.NoError(t, err)
		require.Equal(t, m.Body, j.Body)
	}
}

func TestAFileIsUpgradedOnlyWhenNobodyElseHasItOpen(t *testing.T) {
	path := version1(t)
	other := outsider(t, path)
	require.Equal(t, 1, scalar(t, other, selectVersion))

	q := open(t, path, nil)
	requireVersion1Jobs(t, q)
	sendAll(t, q, queue.Message{ID: "before"})
	require.Equal(t, 1, scalar(t, other, selectVersion))
	require.Equal(t, 1, scalar(t, other, `SELECT count(*) FROM millrace_jobs WHERE job_id = 'before'`), "where the first release looks for it")
	warnings, err := q.Check(t.Context())
	require.NoError(t, err)
	require.Len(t, warnings, 1)
	require.Contains(t, warnings[0], "schema version 1")

	require.NoError(t, other.Close())
	second := open(t, path, &sqlite.Options{NoSync: true})
	warnings, _ = second.Check(t.Context())
	require.Len(t, warnings, 1, "an idle queue keeps the version too")
	require.NoError(t, second.Close())
	require.NoError(t, q.Close())

	q = open(t, path, nil)
	require.NoError(t, q.Cancel(t.Context(), "before"))
	requireVersion1Jobs(t, q)
	sendAll(t, q, queue.Message{ID: "after"})
	other = outsider(t, path)
	require.Equal(t, 2, scalar(t, other, selectVersion))
	require.Equal(t, 1, scalar(t, other, `SELECT count(*) FROM millrace_fresh WHERE job_id = 'after'`))
}

func TestLookingAtAFileDoesNotUpgradeIt(t *testing.T) {
	path := version1(t)
	before := contents(t, filepath.Dir(path))
	q := open(t, path, &sqlite.Options{MustExist: true})
	requireVersion1Jobs(t, q)
	require.NoError(t, q.Close())
	require.Equal(t, before, contents(t, filepath.Dir(path)))
}

func TestAnUpgradeThatFailsLeavesAFileThatWorks(t *testing.T) {
	path := version1(t)
	require.NoError(t, outsider(t, path, `CREATE TABLE millrace_fresh_id (taken)`).Close())
	requireVersion1Jobs(t, open(t, path, nil))
	db := outsider(t, path)
	require.Equal(t, 1, scalar(t, db, selectVersion))
	require.Zero(t, scalar(t, db, `SELECT count(*) FROM pragma_table_info('millrace_fresh') WHERE name = 'job_id'`))
}
