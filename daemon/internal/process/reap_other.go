//go:build !linux

package process

import "context"

// ReapOrphans does nothing, as only on Linux does a worker inherit processes.
func ReapOrphans(context.Context) {}
