package sqlite_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/sqlite"
)

func TestMustExistCreatesNothing(t *testing.T) {
	for mention, prepare := range map[string]func(path string){
		"there is no file":       func(string) {},
		"the file has no queues": func(path string) { require.NoError(t, os.WriteFile(path, nil, 0o600)) },
		`"mial" is not among the file's queues: default, mail`: func(path string) {
			require.NoError(t, open(t, path, &sqlite.Options{Queue: "mail"}).Close())
			require.NoError(t, open(t, path, nil).Close())
		},
	} {
		path := tempPath(t)
		prepare(path)
		before := contents(t, filepath.Dir(path))
		_, err := sqlite.Open(t.Context(), path, &sqlite.Options{Queue: "mial", MustExist: true, Adopt: true})
		require.ErrorIs(t, err, queue.ErrNoQueue)
		require.ErrorContains(t, err, mention)
		require.Equal(t, before, contents(t, filepath.Dir(path)), mention)
	}
}

func TestOpeningAndCheckingAQueueThatExistsChangesNothing(t *testing.T) {
	path := tempPath(t)
	q := open(t, path, nil)
	ids := sendAll(t, q, queue.Message{})
	require.NoError(t, q.Close())
	before := contents(t, filepath.Dir(path))

	q = open(t, path, &sqlite.Options{MustExist: true})
	warnings, err := q.Check(t.Context())
	require.NoError(t, err)
	require.Empty(t, warnings)
	require.NoError(t, q.Close())
	require.Equal(t, before, contents(t, filepath.Dir(path)))
	require.Equal(t, ids, idsOf(receiveAll(t, open(t, path, &sqlite.Options{MustExist: true}), queue.Request{})))
}
