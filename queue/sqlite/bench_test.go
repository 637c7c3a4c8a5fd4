package sqlite_test

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
)

// These are for profiling the hot path. The comparisons with peers are in the bench module.

type Noop struct {
	N    int
	Note string
}

func (Noop) Execute(context.Context) error { return nil }

func bulk(b *testing.B, p *producer.Producer) {
	for jobs := range slices.Chunk(slices.Repeat([]job.Job{Noop{123456, "profile"}}, b.N), 10000) {
		_, err := p.EnqueueAll(b.Context(), jobs)
		require.NoError(b, err)
	}
}

func BenchmarkBulk(b *testing.B) {
	p := producer.New(open(b, tempPath(b), nil), nil)
	b.ResetTimer()
	bulk(b, p)
}

func BenchmarkEnqueue(b *testing.B) {
	for name, goroutines := range map[string]int{"1": 1, "64": 64} {
		b.Run(name, func(b *testing.B) {
			p := producer.New(open(b, tempPath(b), nil), nil)
			b.ResetTimer()
			var wg sync.WaitGroup
			for range goroutines {
				wg.Go(func() {
					for n := range b.N/goroutines + 1 {
						if _, err := p.Enqueue(context.Background(), Noop{n, "profile"}); err != nil {
							assert.NoError(b, err)
						}
					}
				})
			}
			wg.Wait()
		})
	}
}

func BenchmarkDrain(b *testing.B) {
	for name, concurrency := range map[string]int{"default": 0, "256": 256} {
		b.Run(name, func(b *testing.B) {
			q := open(b, tempPath(b), nil)
			bulk(b, producer.New(q, nil))
			var jobs job.Registry
			job.Register[Noop](&jobs)
			c := consumer.New(q, &jobs, &consumer.Options{Concurrency: concurrency})
			b.ResetTimer()
			require.NoError(b, c.Drain(b.Context()))
			require.EqualValues(b, b.N, c.Stats().Snapshot().Jobs["Noop"].Succeeded)
		})
	}
}

// BenchmarkBulkWithIDs is BenchmarkBulk with a random ID for each job.
func BenchmarkBulkWithIDs(b *testing.B) {
	p, jobs := producer.New(open(b, tempPath(b), nil), nil), make([]job.Job, b.N)
	for i := range jobs {
		jobs[i] = producer.WithOptions(Noop{123456, "profile"}, producer.ID(rand.Text()))
	}
	b.ResetTimer()
	for some := range slices.Chunk(jobs, 10000) {
		_, err := p.EnqueueAll(b.Context(), some)
		require.NoError(b, err)
	}
}
