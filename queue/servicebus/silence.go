package servicebus

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/millrace/millrace/queue"
)

const (
	// emptyWait is long enough for the service to find a message on any partition.
	emptyWait = 2 * time.Second
	// longSilence is how long to wait for a message that a peek has shown. A peek does not say
	// whether a message is locked, so one that does not come in this time is taken to be.
	longSilence = 4 * emptyWait
)

// confirmEmpty follows a receive that waited in vain. The service is just as silent while it
// throttles, but then it refuses a peek. If the peek shows a message that may be free, the wait goes on.
func (q *Queue) confirmEmpty(ctx context.Context, count int, waited time.Duration) ([]*queue.Delivery, error) {
	if waited < longSilence {
		if found, err := q.mayHaveJobs(ctx); !found || err != nil {
			return nil, err
		}
		if deliveries, err := q.receive(ctx, count, longSilence-waited); len(deliveries) > 0 || err != nil {
			return deliveries, err
		}
	}
	// Throttling is of the whole namespace, so one source answers for both.
	use, done := q.sources[len(q.sources)-1].browse()
	defer done()
	_, err := use.peek(ctx, beyondTheEnd, 1)
	return nil, unconfirmed(err)
}

func (q *Queue) mayHaveJobs(ctx context.Context) (bool, error) {
	for _, e := range q.sources {
		if found, err := e.mayHaveJobs(ctx); found || err != nil {
			return found, unconfirmed(err)
		}
	}
	return false, nil
}

// mayHaveJobs is false if every message is scheduled or in our own hands. It reads a page at most.
func (e *entity) mayHaveJobs(ctx context.Context) (bool, error) {
	use, done := e.browse()
	defer done()
	seen := 0
	for m, err := range use.scan(ctx, unbounded) {
		if err != nil {
			return false, err
		}
		if seen++; seen == pageSize || m.State == azservicebus.MessageStateActive && !e.inHand.has(m) {
			return true, nil
		}
	}
	return false, nil
}

func unconfirmed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("nothing arrived, but the queue may not be empty: %w", err)
}

// lockSet is the messages that this process has locked. A session's lock covers all of its own.
type lockSet struct {
	mu    sync.Mutex
	locks map[lockKey]struct{}
}

type lockKey struct {
	session string
	number  int64
}

func (s *lockSet) add(key lockKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.locks == nil {
		s.locks = map[lockKey]struct{}{}
	}
	s.locks[key] = struct{}{}
}

func (s *lockSet) remove(key lockKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.locks, key)
}

func (s *lockSet) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.locks = nil
}

func (s *lockSet) has(m *received) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, alone := s.locks[lockKey{number: value(m.SequenceNumber)}]
	_, inSession := s.locks[lockKey{session: value(m.SessionID)}]
	return alone || inSession
}
