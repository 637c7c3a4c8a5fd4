package tracing_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/jobtest"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/tracing"
)

const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

var work = job.Descriptor{Job: "Work"}

type rig struct {
	*testing.T
	*tracetest.SpanRecorder
	*producer.Producer
	queue   *memory.Queue
	options tracing.Options
	sending *producer.Options
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, SpanRecorder: tracetest.NewSpanRecorder(), queue: memory.New()}
	r.options = tracing.Options{Provider: sdk.NewTracerProvider(sdk.WithSpanProcessor(r.SpanRecorder)), Queue: "orders", System: "aws.sqs"}
	r.sending = &producer.Options{Middleware: []producer.Middleware{tracing.Producer(&r.options)}}
	r.Producer = producer.New(r.queue, r.sending)
	return r
}

func (r *rig) drain(run func(ctx context.Context, info job.Info) error) {
	var jobs job.Registry
	job.RegisterFunc(&jobs, "Work", func(ctx context.Context, _ json.RawMessage) error {
		info, _ := job.InfoFrom(ctx)
		return run(ctx, info)
	})
	jobtest.Drain(r, r.queue, &jobs, &consumer.Options{Middleware: []consumer.Middleware{tracing.Consumer(&r.options)}, FollowUps: r.sending})
}

func attributes(span sdk.ReadOnlySpan) map[string]string {
	values := map[string]string{}
	for _, kv := range span.Attributes() {
		values[string(kv.Key)] = fmt.Sprint(kv.Value.AsInterface())
	}
	return values
}

func TestATraceRunsFromTheCallerToTheJob(t *testing.T) {
	r := newRig(t)
	ctx, request := r.options.Provider.Tracer("test").Start(t.Context(), "request")
	id, err := r.Enqueue(ctx, work)
	require.NoError(t, err)
	var inJob trace.SpanContext
	var header string
	r.drain(func(ctx context.Context, info job.Info) error {
		inJob, header = trace.SpanContextFromContext(ctx), info.Headers["traceparent"]
		return nil
	})

	require.Len(t, r.Ended(), 2)
	send, process := r.Ended()[0], r.Ended()[1]
	require.Equal(t, request.SpanContext(), send.Parent())
	require.Equal(t, trace.SpanKindProducer, send.SpanKind())
	require.Equal(t, fmt.Sprintf("00-%s-%s-01", request.SpanContext().TraceID(), send.SpanContext().SpanID()), header)
	require.Equal(t, send.SpanContext().WithRemote(true), process.Parent())
	require.Equal(t, process.Parent(), process.Links()[0].SpanContext)
	require.Equal(t, trace.SpanKindConsumer, process.SpanKind())
	require.Equal(t, process.SpanContext(), inJob)

	want := map[string]string{
		"messaging.system.name": "aws.sqs", "messaging.destination.name": "orders", "messaging.message.id": id,
		"messaging.operation.name": "send", "messaging.operation.type": "send", "millrace.job.name": "Work",
	}
	require.Equal(t, want, attributes(send))
	want["messaging.operation.name"], want["messaging.operation.type"], want["millrace.job.attempt"] = "process", "process", "1"
	require.Equal(t, want, attributes(process))
}

func TestRetriesAndFollowUpsStayInTheTrace(t *testing.T) {
	r := newRig(t)
	_, err := r.Enqueue(t.Context(), work)
	require.NoError(t, err)
	runs := 0
	r.drain(func(ctx context.Context, _ job.Info) error {
		switch runs++; runs {
		case 1:
			return errors.New("broken")
		case 2:
			panic("worse")
		case 3:
			return job.Snooze(time.Hour)
		case 4:
			return consumer.Then(ctx, work)
		}
		return nil
	})

	var got []string
	for _, span := range r.Ended() {
		require.Equal(t, r.Ended()[0].SpanContext().TraceID(), span.SpanContext().TraceID())
		require.Equal(t, span.Status().Code == codes.Error, attributes(span)["error.type"] != "")
		got = append(got, span.Name()+":"+span.Status().Description)
	}
	require.Equal(t, []string{"send orders:", "process orders:broken", "process orders:the job panicked",
		"process orders:", "process orders:", "send orders:", "process orders:"}, got)
}

func TestABatchIsOneSpanAndShowsFailure(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.queue.Close())
	_, err := r.EnqueueAll(t.Context(), []job.Job{work, work, work})
	require.Error(t, err)
	require.Len(t, r.Ended(), 1)
	require.Equal(t, "3", attributes(r.Ended()[0])["messaging.batch.message_count"])
	require.Equal(t, codes.Error, r.Ended()[0].Status().Code)
}

func TestTheCallersHeaderIsKeptAndReachesTheJobWithoutAnSDK(t *testing.T) {
	r := newRig(t)
	_, err := r.Enqueue(t.Context(), work, producer.Header("traceparent", traceparent))
	require.NoError(t, err)
	require.Contains(t, traceparent, r.Ended()[0].Links()[0].SpanContext.SpanID().String())

	r.options.Provider = noop.NewTracerProvider()
	var traceID, header string
	r.drain(func(ctx context.Context, info job.Info) error {
		traceID, header = trace.SpanContextFromContext(ctx).TraceID().String(), info.Headers["traceparent"]
		return nil
	})
	require.Equal(t, traceparent, header)
	require.Contains(t, traceparent, traceID)
}

func TestWithNoTraceTheMessageStaysPlain(t *testing.T) {
	q := memory.New()
	_, err := producer.New(q, &producer.Options{Middleware: []producer.Middleware{tracing.Producer(nil)}}).Enqueue(t.Context(), work)
	require.NoError(t, err)
	require.Empty(t, jobtest.RequireEnqueued(t, q, work).Headers)
}

func TestAMalformedHeaderStartsANewTrace(t *testing.T) {
	r := newRig(t)
	_, err := producer.New(r.queue, nil).Enqueue(t.Context(), work, producer.Header("traceparent", "nonsense"))
	require.NoError(t, err)
	r.drain(func(context.Context, job.Info) error { return nil })
	require.False(t, r.Ended()[0].Parent().IsValid())
	require.Empty(t, r.Ended()[0].Links())
}

func BenchmarkEnqueueAndRun(b *testing.B) {
	options := &tracing.Options{Provider: sdk.NewTracerProvider()}
	for _, traced := range []bool{false, true} {
		b.Run(fmt.Sprint("traced=", traced), func(b *testing.B) {
			var sending producer.Options
			var running consumer.Options
			if traced {
				sending.Middleware = append(sending.Middleware, tracing.Producer(options))
				running.Middleware = append(running.Middleware, tracing.Consumer(options))
			}
			var jobs job.Registry
			job.RegisterFunc(&jobs, "Work", func(context.Context, json.RawMessage) error { return nil })
			q := memory.New()
			p := producer.New(q, &sending)
			for range b.N {
				_, err := p.Enqueue(b.Context(), work)
				require.NoError(b, err)
			}
			require.NoError(b, consumer.New(q, &jobs, &running).Drain(b.Context()))
		})
	}
}

func TestASpanHoldsNoPassword(t *testing.T) {
	r := newRig(t)
	_, err := r.Enqueue(t.Context(), work)
	require.NoError(t, err)
	r.drain(func(context.Context, job.Info) error {
		return job.NoRetry(errors.New("postgres://app:hunter2pass@db/prod"))
	})
	require.Equal(t, "postgres://app:[redacted]@db/prod", r.Ended()[1].Status().Description)
}
