package dashboard

import (
	"context"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/stats"
)

const sampleEvery = 2 * time.Second

// throughput keeps the consumer's recent totals, so that a page opens with its charts drawn.
type throughput struct {
	mu      sync.Mutex
	samples []totals
}

type totals struct {
	At           int64 `json:"at"`
	Succeeded    int64 `json:"succeeded"`
	Failed       int64 `json:"failed"`
	DeadLettered int64 `json:"dead_lettered"`
}

func (t *throughput) follow(ctx context.Context, s *stats.Stats) {
	for more := true; more; more = retry.Sleep(ctx, sampleEvery) {
		snapshot := s.Snapshot()
		sample := totals{At: time.Now().UnixMilli(), DeadLettered: snapshot.DeadLettered}
		for _, j := range snapshot.Jobs {
			sample.Succeeded += j.Succeeded
			sample.Failed += j.Failed
		}
		t.mu.Lock()
		t.samples = append(t.samples[max(0, len(t.samples)-int(chartSpan/sampleEvery)):], sample)
		t.mu.Unlock()
	}
}

func (t *throughput) read() []totals {
	t.mu.Lock()
	defer t.mu.Unlock()
	return append([]totals{}, t.samples...)
}
