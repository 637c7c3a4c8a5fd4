package servicebus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"

	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/queue"
)

// manageWait is how long a silent management endpoint may delay the start. A firewall that lets
// AMQP through may well drop HTTPS.
const manageWait = 3 * time.Second

var errUnmanaged = errors.New("there is no management client")

// entities returns each of the queue's entities, in the order in which they must be created.
func (q *Queue) entities() []*entity {
	all := []*entity{q.target}
	for _, e := range slices.Backward(q.sources) {
		if e != q.target {
			all = append(all, e)
		}
	}
	return all
}

// provision learns the entities' settings and creates those that are missing. Being unable to
// look is no error, since sending and receiving may work all the same.
func (q *Queue) provision(ctx context.Context) error {
	for _, e := range q.entities() {
		s, err := e.look(ctx)
		if err != nil {
			return ctx.Err()
		}
		if s == nil && q.mustExist {
			return e.missing()
		}
		if s == nil {
			if e != q.retries && len(q.sources) > 1 {
				q.unsubscribed.Store(true)
			}
			if s, err = e.ensure(ctx); errors.Is(err, errDenied) {
				return nil
			} else if err != nil {
				return err
			}
		}
		if err := e.adopt(s); err != nil {
			return queue.Permanent(err)
		}
	}
	return nil
}

// requireEntities applies MustExist where the settings cannot be read, by opening links instead.
// Their other errors are left to the first send or receive.
func (q *Queue) requireEntities(ctx context.Context) error {
	if !q.mustExist || q.target.known.Load() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, retry.CallTimeout)
	defer cancel()
	err := q.prove(ctx)
	if err == nil && len(q.sources) > 1 {
		err = q.listenFully(ctx)
	}
	if errors.Is(err, errNotFound) {
		return err
	}
	return nil
}

// subscribed returns an error while the subscription is known to be missing and cannot be created.
// The topic would take a job all the same, and drop it.
func (q *Queue) subscribed(ctx context.Context) error {
	if !q.unsubscribed.Load() {
		return nil
	}
	if err := q.provision(ctx); !q.unsubscribed.Load() {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%s does not exist yet, so the topic would drop the job: create it, or run once with the Manage right", q.sources[1])
}

// look reads the settings promptly or not at all. It waits for a service that says it is busy,
// and not for one that cannot be reached.
func (e *entity) look(ctx context.Context) (s *settings, err error) {
	if e.q.manager == nil {
		return nil, errUnmanaged
	}
	ctx, cancel := context.WithTimeout(ctx, manageWait)
	defer cancel()
	err = retry.Do(ctx, func(ctx context.Context) (err error) {
		s, err = e.read(ctx)
		if _, answered := errors.AsType[*azcore.ResponseError](err); !answered {
			return queue.Permanent(e.explain(err))
		}
		return e.explain(err)
	})
	return s, err
}

// ensure creates the entity, unless another process is quicker, and returns its settings.
func (e *entity) ensure(ctx context.Context) (s *settings, err error) {
	q := e.q
	wanted := &settings{Entity: q.wanted}
	if e == q.retries && e != q.target {
		// The retry queue must take whatever the subscription holds.
		wanted.Sessions = q.sessions.Load()
		if limit := q.target.messageBytes(); limit > standardMessageBytes {
			wanted.messageBytes = limit
		}
	}
	err = retry.Do(ctx, func(ctx context.Context) (err error) {
		created := e.create(ctx, wanted)
		if s, err = e.read(ctx); s != nil {
			return nil
		}
		if created != nil {
			return e.explain(created)
		} else if err != nil {
			return e.explain(err)
		}
		return fmt.Errorf("%s was created, but is not there yet", e)
	})
	return s, err
}

// adopt records the entity's settings, unless they make it unfit.
func (e *entity) adopt(s *settings) error {
	q := e.q
	switch {
	case e.kind == KindTopic && !s.isTopic:
		return fmt.Errorf("%s is a queue: leave out the subscription, or use another name", e)
	case e != q.target && s.isTopic:
		return fmt.Errorf("%s is a topic: set another RetryQueue", e)
	case !s.isTopic && q.sessions.Load() && !s.Sessions:
		return fmt.Errorf("%s has no sessions, and cannot be given them: use a new name, or do without ordered groups", e)
	case e == q.retries && e != q.target && s.Sessions && !q.sessions.Load():
		return fmt.Errorf("%s has sessions and its subscription has none: set another RetryQueue", e)
	}
	if s.Sessions {
		q.sessions.Store(true)
	}
	if e.kind == KindSubscription {
		q.unsubscribed.Store(false)
	}
	e.known.Store(s)
	return nil
}

// readable returns an error unless the queue has something to receive from.
func (q *Queue) readable() error {
	if q.life.Err() != nil {
		return queue.ErrClosed
	}
	if s := q.target.known.Load(); len(q.sources) == 0 || q.retries == q.target && s != nil && s.isTopic {
		return fmt.Errorf("%w: %q is a Service Bus topic, which is read through a subscription: name one", queue.ErrUnsupported, q.target.path)
	}
	return nil
}
