//go:build unix

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckAndRunFailForAUserWhoCannotWrite(t *testing.T) {
	t.Parallel()
	// The folders of t.TempDir and of the program are closed to other users.
	dir, err := os.MkdirTemp("", "millrace")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(os.Chmod(dir, 0o700), os.RemoveAll(dir))) })
	self, err := os.Executable()
	require.NoError(t, err)
	program, err := os.ReadFile(self)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "worker"), program, 0o755))
	worker := func(user *syscall.Credential, args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "./worker", args...)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, []string{"GORACE=atexit_sleep_ms=0"}, &syscall.SysProcAttr{Credential: user}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	out, err := worker(nil, "enqueue", "HelloWho")
	require.NoError(t, err, out)

	var reader *syscall.Credential
	if os.Getuid() == 0 { // whom no mode stops
		reader = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	require.NoError(t, os.Chmod(filepath.Join(dir, "millrace.db"), 0o444))
	for _, c := range []struct {
		folder os.FileMode
		flag   string
	}{
		{0o555, "--queue=sqlite://data/new.db"},
		{0o555, "--store=file://payloads"},
		{0o555, "--queue=sqlite://millrace.db"},
		{0o777, "--queue=sqlite://millrace.db"},
		{0o777, "--queue=sqlite://millrace.db?queue=new"},
	} {
		require.NoError(t, os.Chmod(dir, c.folder))
		// The duration ends a run that wrongly starts.
		for _, args := range [][]string{{"check", c.flag}, {"run", "--max-duration=30s", c.flag}} {
			out, err := worker(reader, args...)
			require.EqualError(t, err, "exit status 1", "%v %s: %s", c, args[0], out)
			require.Regexp(t, "worker: .*(writ|permission)", out, c)
		}
	}
}
