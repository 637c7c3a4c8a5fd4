package daemon

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue/sqlite"
)

const benchProperties = `{"Who":"World"}`

// versus times `worker run` on SQLite beside a bare loop of the same work.
func versus(b *testing.B, n, concurrency int, handler string, bare func() error) {
	b.Chdir(b.TempDir())
	require.NoError(b, os.WriteFile("w.yaml", []byte("jobs: {A: {"+handler+"}}"), 0o600))
	require.NoError(b, os.WriteFile("jobs", []byte(strings.Repeat(`{"Job":"A","Properties":`+benchProperties+"}\n", n)), 0o600))
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	require.NoError(b, err)
	defer null.Close()
	worker := func(args ...string) {
		require.Zero(b, (&app{jobs: registry{Registry: new(job.Registry)}, stdout: null, stderr: os.Stderr}).main(args))
	}
	var loop, daemon time.Duration
	for b.Loop() {
		worker("enqueue", "-f", "jobs")
		start := time.Now()
		var workers errgroup.Group
		for range concurrency {
			workers.Go(func() (err error) {
				for i := 0; i < n/concurrency && err == nil; i++ {
					err = bare()
				}
				return err
			})
		}
		require.NoError(b, workers.Wait())
		loop, start = loop+time.Since(start), time.Now()
		worker("run", "--until-empty", "--config", "w.yaml", "--log-level", "warn", "--concurrency", strconv.Itoa(concurrency))
		daemon += time.Since(start)
	}
	b.ReportMetric(float64(n*b.N)/daemon.Seconds(), "jobs/s")
	b.ReportMetric(float64(loop)/float64(daemon), "of-bare")
}

func BenchmarkHTTP(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer server.Close()
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}
	post := func() error {
		response, err := client.Post(server.URL, "application/json", strings.NewReader(benchProperties))
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	for _, concurrency := range []int{32, 256} {
		b.Run(strconv.Itoa(concurrency), func(b *testing.B) { versus(b, 16384, concurrency, "http: '"+server.URL+"'", post) })
	}
}

func BenchmarkExec(b *testing.B) {
	program, err := exec.LookPath("cat")
	require.NoError(b, err)
	versus(b, 960, 32, "exec: ["+filepath.Base(program)+"]", func() error {
		cmd := exec.Command(program)
		cmd.Stdin = strings.NewReader(benchProperties)
		return cmd.Run()
	})
}

// BenchmarkRun reports the rate of `worker run` with a job in Go, and its ratio to the library's.
func BenchmarkRun(b *testing.B) {
	const n = 50_000
	b.Chdir(b.TempDir())
	var jobs job.Registry
	job.Register[greeting](&jobs)
	q, err := sqlite.Open(b.Context(), "millrace.db", nil)
	require.NoError(b, err)
	defer q.Close()
	drain := func(run func()) time.Duration {
		_, err := producer.New(q, nil).EnqueueAll(b.Context(), slices.Repeat([]job.Job{greeting{}}, n))
		require.NoError(b, err)
		start := time.Now()
		run()
		return time.Since(start)
	}
	var library, command time.Duration
	for b.Loop() {
		library += drain(func() {
			require.NoError(b, consumer.New(q, &jobs, &consumer.Options{Concurrency: 256}).Drain(b.Context()))
		})
		command += drain(func() {
			a := &app{jobs: registry{Registry: &jobs}, stdout: io.Discard, stderr: io.Discard}
			require.Zero(b, a.main([]string{"run", "--until-empty", "--concurrency", "256"}))
		})
	}
	b.ReportMetric(float64(n*b.N)/command.Seconds(), "jobs/s")
	b.ReportMetric(float64(library)/float64(command), "of-library")
}
