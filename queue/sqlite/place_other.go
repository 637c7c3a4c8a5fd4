//go:build !linux

package sqlite

import "os"

// surelyAt leaves the answer to os.Stat.
func surelyAt(string, os.FileInfo) bool { return false }
