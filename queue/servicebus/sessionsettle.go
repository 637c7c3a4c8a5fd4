package servicebus

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/queue"
)

// remove takes a message off the session. The SDK can ask for that only once for each delivery,
// and a lock token settles nothing in a session. So if the one request fails, remove stores the
// step and lets the session go: whoever locks it next takes the step, and does not run the job.
func (s *session) remove(ctx context.Context, r *receipt, end progress) error {
	if !r.tried {
		r.tried = true
		if err := s.finish(ctx, r.message, end); err == nil {
			s.settled <- nil
			return nil
		} else if queue.IsPermanent(err) {
			return err
		}
	}
	// The SDK does not say in time whether the session is gone or the service is busy.
	if err := s.renew(ctx); err != nil {
		return err
	}
	if err := s.store(ctx, r.message, end); err != nil {
		return err
	}
	s.unfinished.Store(true)
	s.lose()
	return nil
}

// finish settles m on the link that brought it.
func (s *session) finish(ctx context.Context, m *received, end progress) error {
	if err := attemptOnce(ctx, end.disposition(), s.locks[0], m); err != nil {
		return s.explain(err)
	}
	s.state.clear(ctx, s.locks[0])
	return nil
}

// release keeps a message locked at the head of its group, to be delivered again when it is due.
// Abandoning it would add to its delivery count, which letting the session go does not.
func (s *session) release(ctx context.Context, r *receipt, settlement *queue.Settlement) error {
	wait := envelope.Envelope{History: settlement.History}
	if settlement.Delay > 0 {
		wait.NotBefore = roundUp(time.Now().Add(settlement.Delay))
	}
	if err := s.store(ctx, r.message, progress{step: stepRetry, Envelope: wait}); err != nil {
		return err
	}
	s.settled <- s.source.q.deliver(&receipt{source: r.source, message: r.message, session: s, tried: r.tried}, s.lease)
	return nil
}

func (s *session) store(ctx context.Context, m *received, p progress) error {
	return s.explain(s.state.store(ctx, s.locks[0], m, p))
}
