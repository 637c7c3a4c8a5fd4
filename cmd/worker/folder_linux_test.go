package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// folder holds a config and its queue.
type folder struct {
	*testing.T
	dir string
}

// newFolder enqueues the jobs, given by name.
func newFolder(t *testing.T, config string, jobs ...string) folder {
	t.Parallel()
	f := folder{t, t.TempDir()}
	require.NoError(t, os.WriteFile(f.path("w.yaml"), []byte(config), 0o600))
	if len(jobs) > 0 {
		enqueue := f.worker("enqueue", "-f", "-")
		enqueue.Stdin = strings.NewReader(`{"Job":"` + strings.Join(jobs, "\"}\n{\"Job\":\"") + `"}`)
		require.NoError(t, enqueue.Run())
	}
	return f
}

func (f folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f folder) worker(args ...string) *exec.Cmd {
	return worker(f.T, f.dir, []string{"MILLRACE_CONFIG=w.yaml", "GORACE=atexit_sleep_ms=0", "GOTRACEBACK="}, args...)
}

func (f folder) output(args ...string) string {
	out, err := f.worker(args...).Output()
	require.NoError(f, err)
	return string(out)
}

// start starts cmd. Its streams that are not set go to the file "log".
func (f folder) start(cmd *exec.Cmd) *exec.Cmd {
	log, err := os.OpenFile(f.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(f, err)
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	require.NoError(f, cmd.Start())
	return cmd
}

func (f folder) read(name string) string {
	data, _ := os.ReadFile(f.path(name))
	return string(data)
}

func (f folder) eventually(check func(*assert.CollectT)) {
	f.Helper()
	require.EventuallyWithT(f, check, time.Minute, 20*time.Millisecond)
}

// await waits for a match in a file, and returns its last group.
func (f folder) await(name, pattern string) string {
	f.Helper()
	f.eventually(func(t *assert.CollectT) { assert.Regexp(t, pattern, f.read(name)) })
	match := regexp.MustCompile(pattern).FindStringSubmatch(f.read(name))
	return match[len(match)-1]
}

// awaitPID waits for a command to write its process ID to the file "pid".
func (f folder) awaitPID() int {
	pid, err := strconv.Atoi(f.await("pid", `(\d+)\n`))
	require.NoError(f, err)
	return pid
}

// wait fails the test, and does not hang, if cmd never exits.
func (f folder) wait(cmd *exec.Cmd) error {
	defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	return cmd.Wait()
}

func (f folder) stop(cmd *exec.Cmd) {
	f.Helper()
	require.NoError(f, cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(f, f.wait(cmd))
}

func (f folder) requireReleased() {
	f.Helper()
	require.Empty(f, f.output("dead", "list", "--json"))
	require.Contains(f, f.output("peek", "--json"), `"failures":0`)
}

func (f folder) pipe() (r, w *os.File) {
	r, w, err := os.Pipe()
	require.NoError(f, err)
	f.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}
