//go:build unix

package sqlite_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/sqlite"
)

// kinds of message, by what sets each apart from the one before.
var kinds = []struct {
	name string
	mark func(m *queue.Message)
}{
	{"plain", func(*queue.Message) {}},
	{"ordered", func(m *queue.Message) { m.ID = uuid.Must(uuid.NewV7()).String() }},
	{"random", func(m *queue.Message) { m.ID = uuid.NewString() }},
	{"header", func(m *queue.Message) { m.Headers = map[string]string{"trace": uuid.NewString()} }},
}

func marked(count int, mark func(*queue.Message)) []queue.Message {
	messages := slices.Repeat([]queue.Message{{Body: []byte(`{"Job":"Noop","Properties":{"N":123456,"Note":"profile"}}`)}}, count)
	for i := range messages {
		mark(&messages[i])
	}
	return messages
}

func sendBy(b *testing.B, q queue.Queue, size int, messages []queue.Message) {
	for batch := range slices.Chunk(messages, size) {
		assert.NoError(b, q.Send(b.Context(), batch)[0].Err)
	}
}

// measure also reports the processor's time, which a busy machine disturbs less than the clock's.
func measure(b *testing.B, work func()) {
	used := func() int64 {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	before := used()
	b.ResetTimer()
	work()
	b.ReportMetric(float64(used()-before)/float64(b.N), "cpu-ns/op")
}

// BenchmarkIDs shows what a job pays for an ID or a header of its own. A producer merges concurrent
// enqueues into one send, so 64 at once are a batch of 64.
func BenchmarkIDs(b *testing.B) {
	for _, kind := range kinds {
		for _, size := range []int{1, 64, 2000} {
			b.Run(fmt.Sprintf("send%d/%s", size, kind.name), func(b *testing.B) {
				q, messages := open(b, tempPath(b), nil), marked(b.N, kind.mark)
				measure(b, func() { sendBy(b, q, size, messages) })
			})
		}
		b.Run("drain/"+kind.name, func(b *testing.B) {
			q := open(b, tempPath(b), nil)
			sendBy(b, q, 2000, marked(b.N, kind.mark))
			measure(b, func() {
				for left := b.N; left > 0; {
					deliveries, err := q.Receive(b.Context(), queue.Request{Max: 128, Lease: time.Minute})
					require.NoError(b, err)
					settlements := make([]queue.Settlement, len(deliveries))
					for i, d := range deliveries {
						settlements[i] = queue.Settlement{Delivery: d, Action: queue.Ack}
					}
					require.NoError(b, q.Settle(b.Context(), settlements)[0])
					left -= len(deliveries)
				}
			})
		})
	}
}

// BenchmarkFindByChosenID has a million jobs waiting, each with a random ID.
func BenchmarkFindByChosenID(b *testing.B) {
	q, messages := open(b, tempPath(b), &sqlite.Options{NoSync: true}), marked(1_000_000, kinds[2].mark)
	sendBy(b, q, 2000, messages)
	next := 0
	id := func() string {
		next = (next + 7919) % len(messages)
		return messages[next].ID
	}
	b.Run("lookup", func(b *testing.B) {
		for b.Loop() {
			_, err := q.Lookup(b.Context(), id())
			require.NoError(b, err)
		}
	})
	b.Run("cancel", func(b *testing.B) {
		for b.Loop() {
			require.NoError(b, q.Cancel(b.Context(), id()))
		}
	})
}
