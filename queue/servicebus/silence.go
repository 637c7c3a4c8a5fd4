package servicebus

import (
	"context"
	"fmt"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/millrace/millrace/queue"
)

const (
	// emptyWait is long enough for the service to find a message on any partition.
	emptyWait = 2 * time.Second
	// lockedWait is how long to wait for a message that a peek has shown. A peek does not say
	// whether a message is locked, so one that does not come in this time is taken to be.
	lockedWait = 4 * emptyWait
)

// confirmEmpty follows a receive that got nothing. The service is just as silent while it
// throttles, but then it refuses a peek. If the peek shows a message that may be free, the wait goes on.
func (q *Queue) confirmEmpty(ctx context.Context, count int, waited time.Duration) ([]*queue.Delivery, error) {
	if waited < lockedWait {
		found, err := q.sources[0].mayHaveJobs(ctx)
		if !found && err == nil && len(q.sources) > 1 {
			found, err = q.sources[1].mayHaveJobs(ctx)
		}
		if !found || err != nil {
			return nil, notKnownEmpty(err)
		}
		if deliveries, err := q.receive(ctx, count, lockedWait-waited); len(deliveries) > 0 || err != nil {
			return deliveries, err
		}
	}
	// Throttling is of the whole namespace, so one source answers for both.
	read, done := q.sources[len(q.sources)-1].browse()
	defer done()
	_, err := read.peek(ctx, maxSequenceNumber, 1)
	return nil, notKnownEmpty(err)
}

// mayHaveJobs is false if every message is scheduled or locked by this process. It reads a page at most.
func (e *entity) mayHaveJobs(ctx context.Context) (bool, error) {
	read, done := e.browse()
	defer done()
	seen := 0
	for m, err := range read.scan(ctx, unbounded) {
		if seen++; err != nil || seen == pageSize || m.State == azservicebus.MessageStateActive && !e.holds(m) {
			return err == nil, err
		}
	}
	return false, nil
}

func notKnownEmpty(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("nothing arrived, but the queue may not be empty: %w", err)
}

// holds reports whether this process has locked m, or its session.
func (e *entity) holds(m *received) bool {
	_, alone := e.held.Load(value(m.SequenceNumber))
	_, inSession := e.held.Load(value(m.SessionID))
	return alone || inSession
}
