package process

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/millrace/millrace/internal/core/retry"
)

const (
	sweepEvery = 500 * time.Millisecond
	// waitWithoutPidfds is how long a zombie is left for its owner, where the kernel has no pidfds.
	waitWithoutPidfds = time.Minute
)

// ReapOrphans collects the ended processes that this one inherits as PID 1 or as a subreaper, until
// ctx ends. Any other process inherits none, and it returns at once.
//
// Waiting for any child would steal exit statuses from os/exec, in users' jobs too. So it leaves
// each child for which this process holds a pidfd, as package os does until Wait or Release. A
// child that was started in another way has until the next sweep to be waited for.
func ReapOrphans(ctx context.Context) {
	if !inheritsOrphans() {
		return
	}
	wait := sweepEvery
	if !hasPidfds() {
		wait = waitWithoutPidfds
	}
	for since := map[zombie]time.Time{}; retry.Sleep(ctx, sweepEvery); {
		since = sweep(since, wait)
	}
}

func inheritsOrphans() bool {
	var subreaper int32
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&subreaper)), 0)
	return subreaper != 0 || os.Getpid() == 1
}

func hasPidfds() bool {
	self, err := os.FindProcess(os.Getpid())
	if err != nil {
		return false
	}
	defer func() { _ = self.Release() }()
	var named bool
	err = self.WithHandle(func(fd uintptr) { named = fields("/proc/self/fdinfo/" + strconv.Itoa(int(fd)))["Pid"] != "" })
	return err == nil && named
}

// sweep reaps the unowned zombies that were first seen at least wait ago, and returns the others.
func sweep(since map[zombie]time.Time, wait time.Duration) map[zombie]time.Time {
	left := map[zombie]time.Time{}
	for _, z := range unownedZombies() {
		switch first, seen := since[z]; {
		case !seen:
			left[z] = time.Now()
		case time.Since(first) < wait:
			left[z] = first
		default:
			_, _ = unix.Wait4(z.pid, nil, unix.WNOHANG, nil)
		}
	}
	return left
}

// zombie is a child that has ended. Its two numbers differ if /proc is of an outer namespace.
type zombie struct {
	pid    int
	inProc string
}

func unownedZombies() (zombies []zombie) {
	var ended unix.Siginfo
	if err := unix.Waitid(unix.P_ALL, 0, &ended, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil); err != nil || ended.Signo == 0 {
		return nil
	}
	self := fields("/proc/self/status")
	depth := len(pids(self)) - 1
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, name := range statuses {
		if status := fields(name); status["PPid"] == self["Pid"] && strings.HasPrefix(status["State"], "Z") {
			if pid, err := strconv.Atoi(pids(status)[depth]); err == nil {
				zombies = append(zombies, zombie{pid, status["Pid"]})
			}
		}
	}
	owned := map[string]bool{}
	descriptors, _ := filepath.Glob("/proc/self/fdinfo/*")
	for _, name := range descriptors {
		owned[fields(name)["Pid"]] = true
	}
	return slices.DeleteFunc(zombies, func(z zombie) bool { return owned[z.inProc] })
}

// pids returns a process's number in each namespace, from that of /proc inwards.
func pids(status map[string]string) []string {
	return strings.Split(cmp.Or(status["NSpid"], status["Pid"]), "\t")
}

// fields reads a file of "Name: value" lines. One that has gone is empty.
func fields(file string) map[string]string {
	data, _ := os.ReadFile(file)
	found := map[string]string{}
	for line := range strings.Lines(string(data)) {
		name, value, _ := strings.Cut(line, ":")
		found[name] = strings.TrimSpace(value)
	}
	return found
}
