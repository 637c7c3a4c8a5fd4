//go:build unix

package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/sqlite"
	"github.com/millrace/millrace/schedule"
)

const benchJobs, benchLetters = 1_000_000, 100_000

// cpu is the time that this process has used, which says more than the clock on a busy machine.
func cpu(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func measure(b *testing.B, name string, op func(*testing.B)) {
	b.Run(name, func(b *testing.B) {
		start := cpu(b)
		for b.Loop() {
			op(b)
		}
		b.ReportMetric((cpu(b)-start).Seconds()*1e3/float64(b.N), "cpu-ms/op")
	})
}

func fill(b *testing.B, q queue.Queue) {
	batch := slices.Repeat([]queue.Message{{Body: []byte(`{"Job":"HelloWho","Properties":{"Who":"World"}}`)}}, 4000)
	for range benchJobs / len(batch) {
		require.NoError(b, q.Send(b.Context(), batch)[0].Err)
	}
}

func benchConsumer(q queue.Queue) *consumer.Consumer {
	var jobs job.Registry
	job.RegisterFunc(&jobs, "HelloWho", func(context.Context, json.RawMessage) error { return nil })
	return consumer.New(q, &jobs, &consumer.Options{Concurrency: 256, Logger: quiet})
}

func BenchmarkPages(b *testing.B) {
	for _, reasons := range []int{10, benchLetters} {
		b.Run(fmt.Sprintf("reasons=%d", reasons), func(b *testing.B) {
			q := openSQLite(b)
			letters := make([]queue.DeadLetter, benchLetters)
			for i := range letters {
				letters[i] = failed(fmt.Sprint("Charge", i%5), fmt.Sprintf(`Post "https://pay.example/orders/%d?key=1": context deadline exceeded`, i%reasons))
			}
			bury(b, q, letters...)
			fill(b, q)
			s, err := schedule.New(q, []schedule.Schedule{{Name: "nightly", Cron: "@daily", Job: job.Descriptor{Job: "HelloWho"}}}, nil)
			require.NoError(b, err)
			d := open(b, q, Options{Consumer: benchConsumer(q), Scheduler: s})
			group := get[groupList](b, d, "/groups?queue=q").Groups[0]
			oldest := get[letterList](b, d, "/letters?queue=q&offset=99999").Letters[0]

			measure(b, "count", func(b *testing.B) { counts(b, q) })
			for _, page := range [][2]string{
				{"state", "/state"}, {"running", "/running"}, {"schedules", "/schedules"},
				{"groups", "/groups?queue=q"}, {"groups-search-all", "/groups?queue=q&text=deadline"}, {"groups-search-none", "/groups?queue=q&text=refused"},
				{"group", "/letters?queue=q&group=" + group.Key}, {"letters", "/letters?queue=q"}, {"letters-last", "/letters?queue=q&offset=99999"},
				{"letters-class-last", "/letters?queue=q&class=failed-job&offset=99999"}, {"letters-job", "/letters?queue=q&job=Charge1"},
				{"letters-id", "/letters?queue=q&id=" + oldest.Key.ID}, {"letter", letterAddress(oldest.Key)},
			} {
				measure(b, page[0], func(b *testing.B) { require.Equal(b, 200, serve(d, request("GET", page[1], "")).Code) })
			}
			measure(b, "enqueue", func(b *testing.B) { result[enqueued](b, post(b, d, "/enqueue", jobForm{Queue: "q", Job: "HelloWho"})) })
		})
	}
}

// BenchmarkDrain drains a million jobs. An open page polls every two seconds.
func BenchmarkDrain(b *testing.B) {
	for _, page := range []string{"closed", "open"} {
		b.Run("dashboard="+page, func(b *testing.B) {
			var used time.Duration
			for range b.N {
				b.StopTimer()
				q, err := sqlite.Open(b.Context(), filepath.Join(b.TempDir(), "jobs.db"), nil)
				require.NoError(b, err)
				fill(b, q)
				c := benchConsumer(q)
				ctx, closePage := context.WithCancel(b.Context())
				var polling sync.WaitGroup
				start := cpu(b)
				b.StartTimer()
				if page == "open" {
					d := open(b, q, Options{Consumer: c})
					polling.Go(func() {
						for more := true; more; more = retry.Sleep(ctx, 2*time.Second) {
							serve(d, request("GET", "/state", ""))
							serve(d, request("GET", "/running", ""))
						}
					})
				}
				require.NoError(b, c.Drain(b.Context()))
				b.StopTimer()
				used += cpu(b) - start
				closePage()
				polling.Wait()
				require.NoError(b, q.Close())
			}
			b.ReportMetric(float64(b.N*benchJobs)/b.Elapsed().Seconds(), "jobs/s")
			b.ReportMetric(used.Seconds()/float64(b.N), "cpu-s/op")
		})
	}
}
