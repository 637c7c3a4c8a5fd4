package handler

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// limitRetransmission gives up on data that is never acknowledged. TCP sends no probe while it has
// such data, and Linux would repeat it for a quarter of an hour.
func limitRetransmission(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) {
		// This fails only in a sandbox that lacks the option.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(deadAfter.Milliseconds()))
	})
}
