//go:build unix

package handler

import (
	"os"
	"os/exec"
	"syscall"
	"time"
)

// group is a command and what it has started.
type group struct {
	leader *os.Process
	untie  func()
}

// startGroup starts cmd in a process group of its own, where a Ctrl-C at the terminal does not
// reach it. The same goroutine must close the group.
func startGroup(cmd *exec.Cmd) (*group, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	untie, err := startTied(cmd)
	return &group{cmd.Process, untie}, err
}

// stop asks the group to end, and kills it if any of it outlasts the grace. The leader's end is not
// enough: a shell dies at once, while the program that it started is still cleaning up.
func (g *group) stop(grace time.Duration) {
	alive := g.signal(syscall.SIGTERM)
	for end := time.Now().Add(grace); alive && time.Now().Before(end); alive = g.signal(0) {
		time.Sleep(10 * time.Millisecond)
	}
	g.signal(syscall.SIGKILL)
	_ = g.leader.Kill() // in case it has left its group
}

// close kills whatever is left.
func (g *group) close() {
	g.signal(syscall.SIGKILL)
	g.untie()
}

// signal reports whether the group has a member.
func (g *group) signal(signal syscall.Signal) bool { return syscall.Kill(-g.leader.Pid, signal) == nil }

// wasToldToStop reports whether a command ended by a signal that supervisors and terminals send.
// Shells and Java report such a signal as an exit code of 128 more than its number.
func wasToldToStop(state *os.ProcessState) bool {
	signal := syscall.Signal(state.ExitCode() - 128)
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		signal = status.Signal()
	}
	return signal == syscall.SIGTERM || signal == syscall.SIGINT || signal == syscall.SIGHUP || signal == syscall.SIGKILL
}
