package monitor_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/admin"
	"github.com/millrace/millrace/daemon/internal/monitor"
	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
)

func TestScrapesShareOneCount(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		m, q := monitor.New(), memory.New()
		defer q.Close()
		m.Metrics.MustRegister(monitor.NewDepth("q", admin.New(q)))
		scrape := func() string {
			w := httptest.NewRecorder()
			m.Mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
			return w.Body.String()
		}
		const series = `millrace_queue_jobs{queue="q",state="ready"} `
		require.Contains(t, scrape(), series+"0")
		q.Send(t.Context(), []queue.Message{{Body: []byte("x")}})
		require.Contains(t, scrape(), series+"0")
		time.Sleep(5 * time.Second)
		require.Contains(t, scrape(), series+"1")
	})
}
