package daemon

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/daemon/internal/config"
	"github.com/millrace/millrace/job"
)

func TestAnHTTPJobAlwaysHasATimeout(t *testing.T) {
	const jobs = `jobs: {Plain: {http: "http://127.0.0.1/"}, Own: {http: "http://127.0.0.1/", timeout: 2h}, Command: {exec: [go]}}`
	for top, want := range map[string]time.Duration{"": 30 * time.Minute, "timeout: 1h\n": time.Hour} {
		file := filepath.Join(t.TempDir(), "w.yaml")
		require.NoError(t, os.WriteFile(file, []byte(top+jobs), 0o600))
		c, err := config.Load(config.Request{File: file})
		require.NoError(t, err)
		(&app{jobs: registry{Registry: new(job.Registry)}, config: c, log: slog.New(slog.DiscardHandler)}).registerJobs()
		require.Equal(t, want, c.Consumer.Jobs["Plain"].Timeout)
		require.Equal(t, 2*time.Hour, c.Consumer.Jobs["Own"].Timeout)
		require.Zero(t, c.Consumer.Jobs["Command"].Timeout)
	}
}
