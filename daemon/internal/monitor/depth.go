package monitor

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/admin"
)

const (
	// depthAge is how long counts, or a failure to get them, are reused.
	depthAge = 5 * time.Second
	// depthTimeout leaves a scrape time for its other metrics when the queue hangs.
	depthTimeout = 3 * time.Second
)

// Depth is a Prometheus collector of a queue's counts.
type Depth struct {
	queue *admin.Client
	desc  *prometheus.Desc
}

// NewDepth returns the depth of q, which metrics call name.
func NewDepth(name string, q *admin.Client) *Depth {
	return &Depth{q, prometheus.NewDesc("millrace_queue_jobs",
		"Jobs on the queue by state, for all workers.", []string{"state"}, prometheus.Labels{"queue": name})}
}

// Describe implements [prometheus.Collector].
func (d *Depth) Describe(descs chan<- *prometheus.Desc) { descs <- d.desc }

// Collect implements [prometheus.Collector]. It leaves out what is not known.
func (d *Depth) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), depthTimeout)
	defer cancel()
	c, err := d.queue.RecentCounts(ctx, depthAge)
	if err != nil {
		return
	}
	for state, n := range map[string]*int{"ready": c.Ready, "delayed": c.Delayed, "running": c.Running, "dead": c.Dead} {
		if n != nil {
			metrics <- prometheus.MustNewConstMetric(d.desc, prometheus.GaugeValue, float64(*n), state)
		}
	}
}
