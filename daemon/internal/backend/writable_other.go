//go:build !unix

package backend

// checkWritable finds nothing here, where only writing shows whether it is allowed.
func checkWritable(string) error { return nil }
