package handler

import (
	"context"
	"encoding/json"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
)

// Func runs a job, as [job.RegisterFunc] takes it.
type Func = func(ctx context.Context, properties json.RawMessage) error

// FollowUp is a job to enqueue after another, with how it is sent.
type FollowUp struct {
	job.Descriptor
	consumer.FollowUp
}

// Then adds follow-ups to run, in the job's trace. One with no properties gets the job's.
func Then(run Func, followUps []FollowUp) Func {
	if len(followUps) == 0 {
		return run
	}
	return func(ctx context.Context, properties json.RawMessage) error {
		var options []producer.Option
		if parent := detailsOf(ctx).traceparent; parent != "" {
			options = append(options, producer.Header("traceparent", parent))
		}
		for _, next := range followUps {
			if next.Properties == nil {
				next.Properties = properties
			}
			if err := next.Then(ctx, next.Descriptor, options...); err != nil {
				return err
			}
		}
		return run(ctx, properties)
	}
}
