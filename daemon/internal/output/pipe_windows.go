package output

import (
	"io"
	"os"
	"time"
)

// stopReading gives the pipe time to end, and then closes it: Windows has no deadlines on these.
// It ends by itself unless a process has escaped the command's job object.
func stopReading(pipe *os.File, ended <-chan struct{}) {
	select {
	case <-ended:
	case <-time.After(2 * stallAfter):
		_ = pipe.Close()
	}
}

// unread is not reached on Windows, where no read meets a deadline.
func unread(pipe *os.File) io.Reader { return pipe }
