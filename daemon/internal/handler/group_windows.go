package handler

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// group is a command and what it has started.
type group struct {
	leader *os.Process
	object windows.Handle
}

// startGroup starts cmd where a Ctrl-C at the console does not reach it, in a job object that ends
// what is left in it when its handle closes: afterwards, or with the worker.
func startGroup(cmd *exec.Cmd) (_ *group, err error) {
	object, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, fmt.Errorf("making a job object: %w", err)
	}
	defer func() {
		if err != nil {
			_ = windows.CloseHandle(object)
		}
	}()
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	if _, err := windows.SetInformationJobObject(object, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))); err != nil {
		return nil, fmt.Errorf("setting up a job object: %w", err)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	// This fails if the command has ended already.
	_ = cmd.Process.WithHandle(func(process uintptr) { _ = windows.AssignProcessToJobObject(object, windows.Handle(process)) })
	return &group{cmd.Process, object}, nil
}

// stop kills the command, as Windows cannot ask one to end.
func (g *group) stop(time.Duration) { _ = g.leader.Kill() }

// close kills whatever is left.
func (g *group) close() { _ = windows.CloseHandle(g.object) }

// wasToldToStop reports whether a command was ended by its console's closing or by a shutdown.
func wasToldToStop(state *os.ProcessState) bool {
	return windows.NTStatus(state.ExitCode()) == windows.STATUS_CONTROL_C_EXIT
}
