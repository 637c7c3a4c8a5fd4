package servicebus

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/queue"
)

const benchConcurrency = 256

type noop struct{}

func (noop) Execute(context.Context) error { return nil }

// lag forwards bytes 5 ms late, however many are on their way.
func lag(to io.Writer, from io.Reader) {
	type chunk struct {
		bytes []byte
		due   time.Time
	}
	chunks := make(chan chunk, 1<<14)
	go func() {
		defer close(chunks)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			chunks <- chunk{slices.Clone(buffer[:n]), time.Now().Add(5 * time.Millisecond)}
		}
	}()
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		_, _ = to.Write(c.bytes)
	}
}

// backlog returns a queue with b.N jobs, behind a 10 ms round trip.
func backlog(b *testing.B) *Queue {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	relayTo(b, listener, lag)
	q := create(b, Options{ConnectionString: strings.Replace(broker(b), brokerHost(b), listener.Addr().String(), 1)})
	for batch := range slices.Chunk(slices.Repeat([]queue.Message{text(`{"Job":"noop"}`)}, b.N), q.Limits().SendBatch) {
		send(b, q, batch...)
	}
	require.NoError(b, q.openReceivers(bounded(b)))
	b.ResetTimer()
	return q
}

// BenchmarkDrain compares a consumer with a bare SDK loop. Run it with -benchtime 20000x.
func BenchmarkDrain(b *testing.B) {
	b.Run("Consumer", func(b *testing.B) {
		var jobs job.Registry
		job.Register[noop](&jobs)
		require.NoError(b, consumer.New(backlog(b), &jobs, &consumer.Options{Concurrency: benchConcurrency, MaxJobs: b.N}).Run(b.Context()))
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
	})
	b.Run("SDK", func(b *testing.B) {
		receiver := *backlog(b).target.receiver.current.Load()
		var completing sync.WaitGroup
		for left := b.N; left > 0; {
			messages, err := receiver.ReceiveMessages(b.Context(), min(left, benchConcurrency), nil)
			require.NoError(b, err)
			left -= len(messages)
			for _, m := range messages {
				completing.Go(func() {
					if err := receiver.CompleteMessage(b.Context(), m, nil); err != nil {
						b.Error(err)
					}
				})
			}
		}
		completing.Wait()
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
	})
}
