// Package tracing carries OpenTelemetry traces from an enqueue to the job, by the semantic
// conventions for messaging:
//
//	p := producer.New(q, &producer.Options{Middleware: []producer.Middleware{tracing.Producer(nil)}})
//	c := consumer.New(q, &jobs, &consumer.Options{Middleware: []consumer.Middleware{tracing.Consumer(nil)}})
package tracing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/core/redact"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
)

// The conventions have no attribute for these.
const (
	jobKey     = attribute.Key("millrace.job.name")
	attemptKey = attribute.Key("millrace.job.attempt")
)

// Options configures the middleware. The zero value and nil are the defaults.
type Options struct {
	// Provider defaults to the global one.
	Provider trace.TracerProvider
	// Propagator writes and reads the headers. The default is W3C Trace Context, not the global
	// propagator, which carries nothing until it is set.
	Propagator propagation.TextMapPropagator
	// Queue is the queue's name, for the spans' names and their destination.
	Queue string
	// System names the service, as "aws.sqs" or "azure.servicebus". The default is "millrace".
	System string
}

type tracer struct {
	Options
	tracer trace.Tracer
}

func newTracer(options *Options) *tracer {
	t := &tracer{Options: *cmp.Or(options, &Options{})}
	t.Provider = cmp.Or(t.Provider, otel.GetTracerProvider())
	if t.Propagator == nil {
		t.Propagator = propagation.TraceContext{}
	}
	t.tracer = t.Provider.Tracer("github.com/millrace/millrace/tracing", trace.WithSchemaURL(semconv.SchemaURL))
	return t
}

// start begins the span of an operation, whose type is also its name.
func (t *tracer) start(ctx context.Context, operation attribute.KeyValue, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	name := operation.Value.AsString()
	attributes := []attribute.KeyValue{
		operation, semconv.MessagingOperationName(name), semconv.MessagingSystemNameKey.String(cmp.Or(t.System, "millrace")),
	}
	if t.Queue != "" {
		name, attributes = name+" "+t.Queue, append(attributes, semconv.MessagingDestinationName(t.Queue))
	}
	return t.tracer.Start(ctx, name, append(options, trace.WithAttributes(attributes...))...)
}

// creation returns the span context that a message carries, which is invalid if it has none.
func (t *tracer) creation(headers map[string]string) trace.SpanContext {
	return trace.SpanContextFromContext(t.Propagator.Extract(context.Background(), propagation.MapCarrier(headers)))
}

// Producer returns middleware that makes a "send" span for each call, and writes its context in
// each job's headers. A job that already has a trace header keeps it, and the span links to it.
func Producer(options *Options) producer.Middleware {
	t := newTracer(options)
	return func(next producer.Handler) producer.Handler {
		return func(ctx context.Context, jobs []producer.Outgoing) []producer.Result {
			about := semconv.MessagingBatchMessageCount(len(jobs))
			if len(jobs) == 1 {
				about = jobKey.String(job.Name(jobs[0].Job))
			}
			ctx, span := t.start(ctx, semconv.MessagingOperationTypeSend, trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(about))
			defer span.End()
			for i := range jobs {
				m := &jobs[i].Message
				if own := t.creation(m.Headers); own.IsValid() {
					span.AddLink(trace.Link{SpanContext: own})
					continue
				}
				if m.Headers == nil {
					m.Headers = map[string]string{}
				}
				t.Propagator.Inject(ctx, propagation.MapCarrier(m.Headers))
			}

			results := next(ctx, jobs)
			for _, result := range results {
				if result.Err != nil {
					fail(span, result.Err)
					return results
				}
			}
			if len(results) == 1 {
				span.SetAttributes(semconv.MessagingMessageID(results[0].ID))
			}
			return results
		}
	}
}

// Consumer returns middleware that runs each job in a "process" span: a child of the span that
// sent the job, and linked to it. A snooze is no error.
func Consumer(options *Options) consumer.Middleware {
	t := newTracer(options)
	return func(next consumer.Handler) consumer.Handler {
		return func(ctx context.Context, j job.Job) error {
			info, _ := job.InfoFrom(ctx)
			var links []trace.Link
			if sender := t.creation(info.Headers); sender.IsValid() {
				links = append(links, trace.Link{SpanContext: sender})
			}
			ctx, span := t.start(t.Propagator.Extract(ctx, propagation.MapCarrier(info.Headers)), semconv.MessagingOperationTypeProcess,
				trace.WithSpanKind(trace.SpanKindConsumer), trace.WithLinks(links...),
				trace.WithAttributes(semconv.MessagingMessageID(info.ID), jobKey.String(info.Name), attemptKey.Int(info.Attempt)))
			defer span.End()

			err := errPanicked
			defer func() {
				if answer, ok := errors.AsType[*job.Answer](err); err != nil && (!ok || answer.Kind != job.AnswerSnooze) {
					fail(span, err)
				}
			}()
			err = next(ctx, j)
			return err
		}
	}
}

var errPanicked = errors.New("the job panicked")

func fail(span trace.Span, err error) {
	span.SetAttributes(semconv.ErrorType(err))
	span.SetStatus(codes.Error, strings.ToValidUTF8(fmt.Sprintf("%.1024s", redact.Passwords(fmt.Sprint(err))), "\uFFFD"))
}
