package sqs

import (
	"context"
	"fmt"
)

// Check looks in the queue's settings for what could lose jobs or cut their retries short. It
// changes nothing.
func (q *Queue) Check(ctx context.Context) (warnings []string, err error) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	warnOfRetention := func(name string, s settings) {
		if s.retention < maxRetention {
			warn("%s deletes messages after %v: raise its MessageRetentionPeriod to %.0f (14 days)", name, s.retention, maxRetention.Seconds())
		}
	}

	live, err := q.read(ctx, q.live)
	if denied(err) {
		warn("the settings of %s were not checked, and a redrive policy would go unseen: allow sqs:GetQueueAttributes", q.live.name)
		return warnings, nil
	}
	if err != nil {
		return nil, err
	}
	warnOfRetention(q.live.name, live)
	if live.delay > 0 {
		warn("%s delays every job by %v: set its DelaySeconds to 0", q.live.name, live.delay)
	}
	if q.fifo && !live.highThroughput {
		warn("%s takes 300 calls a second of each kind, from all workers together: set its DeduplicationScope to messageGroup and its FifoThroughputLimit to perMessageGroupId", q.live.name)
	}
	if live.redriveTarget != "" && live.maxReceives < advisedReceives {
		warn("the redrive policy of %s gives up after %d receives, whatever budget a job has left: raise its maxReceiveCount to %d",
			q.live.name, live.maxReceives, advisedReceives)
	}

	dead, err := q.read(ctx, q.dead())
	switch {
	case missing(err) && q.dead().creatable && q.live.created.Load() != nil:
		// These credentials have just shown that they may create queues.
	case missing(err) && q.dead().creatable:
		warn("%s does not exist: create it, unless workers may create queues", q.dead().name)
	case missing(err):
		warn("%s does not exist: create it, or dead letters stay in %s", q.dead().name, q.live.name)
	case denied(err):
		warn("the settings of %s were not checked: allow sqs:GetQueueAttributes on it", q.dead().name)
	case err != nil:
		return nil, err
	default:
		warnOfRetention(q.dead().name, dead)
		if dead.messageBytes < live.messageBytes {
			warn("%s would refuse large dead letters: raise its MaximumMessageSize to %d", q.dead().name, live.messageBytes)
		}
		if dead.redriveTarget != "" {
			warn("listing dead letters counts as receiving, so they would move on to %s: remove the redrive policy of %s", dead.redriveTarget, q.dead().name)
		}
		if dead.delay > 0 {
			warn("%s hides new dead letters for %v: set its DelaySeconds to 0", q.dead().name, dead.delay)
		}
	}
	return warnings, nil
}
