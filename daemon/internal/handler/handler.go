// Package handler runs jobs that are not written in Go: as a command, or as an HTTP request.
//
//	job.RegisterFunc(&jobs, "Resize", (&handler.Exec{Args: args}).Run)
package handler

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/job"
)

var traceparent = regexp.MustCompile(`^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$`)

// jobDetails is what a command or a target is told about its job, as text that a variable or a header can hold.
type jobDetails struct{ job, id, attempt, traceparent string }

func detailsOf(ctx context.Context) jobDetails {
	info, _ := job.InfoFrom(ctx)
	f := jobDetails{job: withoutControls(info.Name), id: withoutControls(info.ID), attempt: strconv.Itoa(info.Attempt)}
	if trace.SpanContextFromContext(ctx).IsValid() {
		// The worker has a span of its own for this run.
		carrier := propagation.MapCarrier{}
		propagation.TraceContext{}.Inject(ctx, carrier)
		f.traceparent = carrier["traceparent"]
	} else if parent := info.Headers["traceparent"]; traceparent.MatchString(parent) {
		f.traceparent = parent
	}
	return f
}

func withoutControls(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text))
}
