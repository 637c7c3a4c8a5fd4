package servicebus

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// Delete closes the queue and removes it from the namespace, with its jobs and dead letters. For a
// subscription it removes that and its retry queue. A topic goes only if it has no subscription
// left. Delete needs the Manage right, and an entity that is already gone is no error.
func (q *Queue) Delete(ctx context.Context) error {
	if q.manager == nil {
		return fmt.Errorf("%w: deleting %s needs a management client: set Admin", queue.ErrUnsupported, q.target)
	}
	_ = q.Close() // or a receive could create the entities again
	defer q.closeIdle()
	for _, e := range slices.Backward(q.entities()) {
		err := retry.Do(ctx, func(ctx context.Context) error {
			err := e.delete(ctx)
			if response, ok := errors.AsType[*azcore.ResponseError](err); ok && response.StatusCode == http.StatusNotFound {
				return nil
			}
			return e.explain(err)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *entity) delete(ctx context.Context) (err error) {
	defer survive(&err)
	manager := e.q.manager
	if e.kind == KindSubscription {
		_, err := manager.DeleteSubscription(ctx, e.topic, e.path, nil)
		return err
	}
	// One request deletes a queue or a topic, so find out which this is.
	s, err := e.read(ctx)
	if s == nil {
		return err
	}
	if s.isTopic {
		others, err := manager.NewListSubscriptionsPager(e.path, nil).NextPage(ctx)
		if err != nil || len(others.Subscriptions) > 0 {
			return err
		}
	}
	_, err = manager.DeleteQueue(ctx, e.path, nil)
	return err
}
