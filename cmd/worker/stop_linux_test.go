package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const waits = `
failed_job: dead-letter
jobs: {Wait: {exec: [sh, -c, 'echo $$ >pid; until test -d finish; do sleep 0.05; done']}}
`

func TestAHangUpStopsNothing(t *testing.T) {
	f := newFolder(t, waits, "Wait")
	run := f.start(f.worker("run", "--max-jobs", "2"))
	f.awaitPID()
	require.NoError(t, run.Process.Signal(syscall.SIGHUP))
	f.output("enqueue", "HelloWho")
	require.NoError(t, os.Mkdir(f.path("finish"), 0o700))
	require.NoError(t, f.wait(run))
	require.Contains(t, f.read("log"), "succeeded=2 failed=0")
}

func TestCommandsGetTheUsualSignals(t *testing.T) {
	f := newFolder(t, `jobs: {A: {exec: [sh, -c, '(yes; echo yes ended with $? >&2) | true']}}`, "A")
	require.NoError(t, f.wait(f.start(f.worker("run", "--until-empty"))))
	require.Contains(t, f.read("log"), "yes ended with 141")
}

func TestMaxDurationLetsJobsFinish(t *testing.T) {
	f := newFolder(t, `
drain_timeout: 1ms
jobs: {Long: {exec: [sh, -c, 'until grep -q draining log; do sleep 0.05; done; sleep 1']}}`, "Long", "Long")
	require.NoError(t, f.wait(f.start(f.worker("run", "--until-empty", "--max-duration", "3s", "--concurrency", "1"))))
	require.Contains(t, f.read("log"), "succeeded=1 failed=0")
	f.requireReleased()
}

func TestASignalAfterMaxDurationStartsTheDrainTimeout(t *testing.T) {
	f := newFolder(t, waits+"drain_timeout: 100ms", "Wait")
	run := f.start(f.worker("run", "--max-duration", "3s"))
	f.await("log", "draining.* running=1")
	f.stop(run)
	require.Contains(t, f.read("log"), "job interrupted")
	f.requireReleased()
}

func TestACommandThatIsSignalledWithTheWorkerIsReleased(t *testing.T) {
	for name, trap := range map[string]string{"it dies": "", "it exits with 143": `trap "exit 143" TERM;`} {
		config := strings.Replace(waits, "echo", trap+"echo", 1)
		t.Run(name+" after the worker's signal", func(t *testing.T) {
			f := newFolder(t, config, "Wait")
			run := f.start(f.worker("run"))
			pid := f.awaitPID()
			require.NoError(t, run.Process.Signal(syscall.SIGTERM))
			f.await("log", "draining")
			require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
			require.NoError(t, f.wait(run))
			f.requireReleased()
		})
		t.Run(name+" before it", func(t *testing.T) {
			f := newFolder(t, config, "Wait")
			run := f.start(f.worker("run"))
			pid := f.awaitPID()
			require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
			f.eventually(func(t *assert.CollectT) { assert.NoDirExists(t, fmt.Sprint("/proc/", pid)) })
			f.stop(run)
			f.requireReleased()
		})
	}
}

func TestACommandThatCatchesTheSignalAndFailsIsReleased(t *testing.T) {
	f := newFolder(t, strings.Replace(waits, "echo", `trap "exit 1" TERM; echo`, 1), "Wait")
	run := f.start(f.worker("run"))
	pid := f.awaitPID()
	require.NoError(t, run.Process.Signal(syscall.SIGTERM))
	f.await("log", "draining")
	require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
	require.NoError(t, f.wait(run))
	require.Regexp(t, "will run again.*exit status 1", f.read("log"))
	f.requireReleased()
}

func TestOtherEndsOfACommandAreFailures(t *testing.T) {
	f := newFolder(t, `
failed_job: dead-letter
jobs:
  Alone: {exec: [sh, -c, 'kill $$']}
  Late: {exec: [sh, -c, 'until grep -q draining log; do sleep 0.05; done; sleep 6; exit 1']}
  Bad: {exec: [sh, -c, 'until grep -q draining log; do sleep 0.05; done; exit 65']}`, "Late", "Bad", "Alone")
	run := f.start(f.worker("run"))
	f.await("log", "dead-lettering.*signal: terminated")
	f.stop(run)
	require.Contains(t, f.read("log"), "succeeded=0 failed=3")
}

// The shell dies at once, and it is its child that cleans up.
const cleansUp = `sh, -c, '(trap "sleep 2.5; echo cleaned up; exit" TERM; echo $$ >pid; while :; do sleep 0.05; done) & wait'`

func TestACommandHasItsGraceAtATimeout(t *testing.T) {
	f := newFolder(t, `{failed_job: dead-letter, jobs: {A: {exec: [`+cleansUp+`], timeout: 2s, kill_grace: 30s}}}`, "A")
	require.NoError(t, f.wait(f.start(f.worker("run", "--until-empty"))))
	require.Regexp(t, `(?s)\ncleaned up\n.*timed out after 2s`, f.read("log"))
}

func TestAJobIsReleasedOnlyOnceItsCommandHasCleanedUp(t *testing.T) {
	f := newFolder(t, `{drain_timeout: 1ms, kill_grace: 30s, jobs: {A: {exec: [`+cleansUp+`]}}}`, "A")
	run := f.start(f.worker("run"))
	f.awaitPID()
	f.stop(run)
	require.Regexp(t, `(?s)\ncleaned up\n.*job interrupted`, f.read("log"))
	require.NotContains(t, f.read("log"), "ignored its cancellation")
	f.requireReleased()
}

func TestAsProcessOneTheWorkerLeavesNoZombies(t *testing.T) {
	f := newFolder(t, `jobs: {A: {exec: [sh, -c, 'sleep 600 >&- 2>&- & setsid true &']}}`, "A", "A", "A")
	run := f.worker("run", "--log-level", "debug")
	run.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	probe := exec.Command("true")
	if probe.SysProcAttr = run.SysProcAttr; probe.Run() != nil {
		t.Skip("this user may not make a PID namespace")
	}
	f.start(run)
	f.await("log", `(?s)(job succeeded.*){3}`)
	f.eventually(func(t *assert.CollectT) {
		stats, _ := filepath.Glob("/proc/[0-9]*/stat")
		for _, name := range stats {
			stat, _ := os.ReadFile(name)
			assert.NotRegexp(t, fmt.Sprintf(`\) . %d `, run.Process.Pid), string(stat), "a child of the worker")
		}
	})
	f.stop(run)
}

func TestACrashDoesNotLookLikeAMistakeInTheConfig(t *testing.T) {
	f := newFolder(t, "{}")
	run := f.start(f.worker("run"))
	f.await("log", "started")
	require.NoError(t, run.Process.Signal(syscall.SIGSEGV))
	require.EqualError(t, f.wait(run), "signal: aborted")
	require.Contains(t, f.read("log"), "goroutine ")
}
