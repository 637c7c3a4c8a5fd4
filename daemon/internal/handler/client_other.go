//go:build !linux

package handler

import "syscall"

// limitRetransmission leaves it to these systems when to give up on unacknowledged data.
func limitRetransmission(string, string, syscall.RawConn) error { return nil }
