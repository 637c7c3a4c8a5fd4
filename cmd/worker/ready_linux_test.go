package main

import (
	"io"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAWorkerWhoseFileIsGoneIsNotReady(t *testing.T) {
	f := newFolder(t, "{}")
	run := f.start(f.worker("run", "--listen", "127.0.0.1:0"))
	url := "http://" + f.await("log", `address=(\S+)`) + "/readyz"
	awaitStatus := func(want int) {
		f.eventually(func(t *assert.CollectT) {
			response, err := http.Get(url)
			require.NoError(t, err)
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			assert.Equal(t, want, response.StatusCode, "%s", body)
		})
	}
	awaitStatus(http.StatusOK)
	f.output("enqueue", "HelloWho")
	f.await("log", "Hello, ")
	require.NoError(t, os.Rename(f.path("millrace.db"), f.path("moved.db")))
	awaitStatus(http.StatusServiceUnavailable)
	f.await("log", "the queue is failing.*millrace.db")
	f.stop(run)
}
