//go:build unix

package process

import (
	"os"
	"runtime/debug"
	"syscall"
)

// AbortOnCrash makes a crash end the process with SIGABRT. Go would exit with 2, which a supervisor
// takes for a mistake in the config. Unless GOTRACEBACK asks for one there is no core dump, as it
// would hold credentials and payloads.
func AbortOnCrash() {
	debug.SetTraceback("crash")
	var limit syscall.Rlimit
	if os.Getenv("GOTRACEBACK") != "crash" && syscall.Getrlimit(syscall.RLIMIT_CORE, &limit) == nil {
		limit.Cur = 0
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &limit) // lowering it is always allowed
	}
}
