//go:build linux

package chaos

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/testserver"
)

// lossyConsumer returns a source file of the consumer, and its text when changed to acknowledge each
// job before running it.
func lossyConsumer(t *testing.T) (path, source string) {
	const (
		run = "\ts.finish(t, s.conclude(t, s.execute(t)))\n"
		ack = "\tt.source.Queue.Settle(t.ctx, []queue.Settlement{{Delivery: t.Delivery, Action: queue.Ack}})\n"
	)
	path, err := filepath.Abs("../../consumer/work.go")
	require.NoError(t, err)
	original, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Contains(t, string(original), run)
	return path, strings.Replace(string(original), run, ack+run, 1)
}

func TestTheLossyChangeStillApplies(t *testing.T) { lossyConsumer(t) }

// The harness is built again around the lossy consumer, which takes too long for the short form.
func TestTheHarnessReportsLosses(t *testing.T) {
	if !*long {
		t.Skip(testserver.LongOnly)
	}
	takePlace(t)
	path, source := lossyConsumer(t)
	r := newRig(t, newBackend(t, "sqlite", lease))
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: r.write("work.go", source)}})
	require.NoError(t, err)
	output, err := exec.Command("go", "test", "-vet=off", "-overlay", r.write("overlay.json", string(overlay)), "-run", "^TestKills$").CombinedOutput()
	require.Error(t, err)
	losses := regexp.MustCompile(`LOST \d+ of \d+ accepted jobs`).FindAllString(string(output), -1)
	require.NotEmpty(t, losses, "%s", output)
	t.Log(losses)
}
