package config_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/daemon/internal/config"
)

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		"", "---\n---\n", "\xff\xfel\x00:\x00", `{"queue": "sqlite:\/\/jobs.db", "lease": "1d2h", "max_job_bytes": "1MiB"}`,
		"queues: [sqs://a, {name: b, url: 'azqueue://b', weight: 3, priority: -1}]\nstore: file://payloads\nlisten: ':0'",
		"empty_queue: {strategy: exponential, retries: 6, wait: 100ms, jitter: {min: 0.5, max: 1}, forever: true}",
		"failed_job: {action: requeue, threshold: 3, then: delete, delay: {strategy: linear, wait: 1s, max_wait: 1h}}\nbad_message: delete",
		"jobs:\n  A: &a {<<: [*a], exec: [./a, '${FUZZ_SECRET}'], env: {K: v}, rate: 10/s, concurrency: 2}\n  B: {http: 'http://h/', secret: '${FUZZ_SECRET}'}",
		"servicebus: {lock_duration: 30s, sessions: yes}\nprefix: a/b\nconcurrency: ${FUZZ_SECRET}",
		"schedules:\n- {name: a, cron: '0 2 * * *', timezone: UTC, job: A, properties: {Who: [1, x]}}\n- {name: b, every: 30s, job: A}",
	} {
		f.Add([]byte(seed))
	}
	const secret = "Zq7!never-shown"
	f.Setenv("FUZZ_SECRET", secret)
	path := filepath.Join(f.TempDir(), "w.yaml")
	f.Fuzz(func(t *testing.T, text []byte) {
		require.NoError(t, os.WriteFile(path, text, 0o600))
		c, err := config.Load(config.Request{File: path})
		if err != nil {
			mistakes := config.Mistakes{err}
			errors.As(err, &mistakes)
			for _, mistake := range mistakes {
				require.Contains(t, mistake.Error(), path, "an error gives its place")
				require.NotContains(t, mistake.Error(), "\n")
			}
			require.True(t, strings.Contains(string(text), secret) || !strings.Contains(err.Error(), secret), err)
			return
		}
		require.NotEmpty(t, c.Queues)
		o := &c.Consumer
		require.True(t, o.Lease == 0 || o.Lease >= time.Second && o.Lease <= 12*time.Hour)
		require.GreaterOrEqual(t, min(int64(o.Concurrency), int64(o.MaxJobBytes), int64(o.Timeout), int64(c.DrainTimeout)), int64(0))
		for _, count := range []int{1, 2, 100, 1 << 30} {
			for _, rule := range []behavior.Behavior{o.BadMessage, o.UnknownJob, o.FailedJob} {
				if rule != nil {
					decision := rule.Decide(behavior.Case{Count: count})
					require.NotZero(t, decision.Action)
					require.GreaterOrEqual(t, decision.Delay, time.Duration(0))
				}
			}
			if o.EmptyQueue != nil {
				wait, _ := o.EmptyQueue.Wait(count)
				require.GreaterOrEqual(t, wait, time.Duration(0))
			}
		}
	})
}
