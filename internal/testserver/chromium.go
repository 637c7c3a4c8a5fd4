package testserver

import (
	"os/exec"
	"testing"
)

// NoChromium is why a browser test skips. testall accepts this skip only outside CI.
const NoChromium = "needs Chromium on PATH"

// Chromium returns the path of a Chromium browser, or skips the test.
func Chromium(t testing.TB) (path string) {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Skip(NoChromium)
	return ""
}
