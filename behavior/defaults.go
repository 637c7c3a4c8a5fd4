package behavior

import (
	"time"

	"github.com/millrace/millrace/strategy"
)

// DefaultBadMessage dead-letters at once, as reading the same bytes again cannot help.
func DefaultBadMessage() Behavior { return DeadLetter() }

// DefaultUnknownJob requeues for about a day and dead-letters at the 36th delivery. The delay
// doubles from a second to an hour: another worker may know the job now, or after a deployment.
func DefaultUnknownJob() Behavior {
	const deliveries = 36
	return RequeueUntil(deliveries, ActionDeadLetter, strategy.Exponential(deliveries, time.Second, time.Hour))
}

// DefaultFailedJob requeues, and dead-letters at the tenth failure. The delay doubles from two
// seconds, less up to half by jitter, so that jobs that failed together do not return together.
func DefaultFailedJob() Behavior { return RequeueUntil(defaultFailures, ActionDeadLetter, nil) }

const defaultFailures = 10

// defaultDelay stops growing at its ninth wait, of four to nine minutes.
func defaultDelay() strategy.Strategy {
	return strategy.Jitter(strategy.Exponential(defaultFailures-1, 2*time.Second, 0), 0.5, 1)
}
