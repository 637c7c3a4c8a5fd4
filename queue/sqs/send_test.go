package sqs

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
)

// losingAReply is a producer whose first send is stored, and answered with a fault.
func (f *fixture) losingAReply() *producer.Producer {
	var sends atomic.Int32
	return producer.New(f.openAt(f.through(func(c *call) {
		if c.action == "SendMessageBatch" && sends.Add(1) == 1 {
			c.forwardTo(httptest.NewRecorder())
			c.w.WriteHeader(http.StatusBadGateway)
			return
		}
		c.forward()
	})), nil)
}

func TestSendWhoseReplyIsLostIsOneJobOnAFIFOQueue(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	results, err := f.losingAReply().EnqueueAll(t.Context(), []job.Job{job.Descriptor{Job: "A"}, job.Descriptor{Job: "B"}}, producer.Group("g"))
	require.NoError(t, err)
	q := f.open()
	for _, result := range results {
		d := f.receive(q)
		assert.Equal(t, result.ID, d.ID)
		f.settle(q, ack(d))
	}
	assert.Zero(t, f.holds(f.name))
}

func TestSendWhoseReplyIsLostKeepsOneIDIfItHasAnEnvelope(t *testing.T) {
	f := parallelFixture(t, "")
	id, err := f.losingAReply().Enqueue(t.Context(), job.Descriptor{Job: "A"}, producer.Header("tenant", "acme"))
	require.NoError(t, err)
	q := f.open()
	for range 2 {
		assert.Equal(t, id, f.receiveFor(q, time.Hour).ID)
	}
}
