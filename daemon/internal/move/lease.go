package move

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// lease is a batch that is being renewed.
type lease struct {
	batch      []*queue.Delivery
	stop, done chan struct{}
}

// hold renews a batch four times in a lease, so that a call or two may fail or hang.
func (m *mover) hold(ctx context.Context, batch []*queue.Delivery) *lease {
	l := &lease{batch: batch, stop: make(chan struct{}), done: make(chan struct{})}
	every := batch[0].Lease / 4
	go func() {
		defer close(l.done)
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			select {
			case <-l.stop:
				return
			case <-ticker.C:
			}
			// A lease that is lost after all shows when the job is settled.
			_ = inBatches(batch, &m.limits, func(part []*queue.Delivery) error {
				ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(every, retry.CallTimeout))
				defer cancel()
				m.from.Extend(ctx, part)
				return nil
			})
		}
	}()
	return l
}

// end returns the batch once no renewal has it.
func (l *lease) end() []*queue.Delivery {
	close(l.stop)
	<-l.done
	return l.batch
}

// settle outlasts ctx. A job that it cannot settle comes back when its lease ends.
func (m *mover) settle(ctx context.Context, settlements []queue.Settlement) error {
	err := inBatches(settlements, &m.limits, func(part []queue.Settlement) error {
		return retry.Do(context.WithoutCancel(ctx), func(ctx context.Context) (failure error) {
			var again []queue.Settlement
			for i, err := range m.from.Settle(ctx, part) {
				if err != nil {
					again = append(again, part[i])
					if failure == nil || queue.IsPermanent(failure) {
						failure = err
					}
				}
			}
			part = again
			return failure
		})
	})
	if err != nil && m.Follow {
		m.Logger.Warn("some jobs could not be settled on the first queue, and may be moved twice", "error", err)
	} else if err != nil {
		return fmt.Errorf("some jobs may now be on both queues: settling: %w", err)
	}
	return nil
}

func inBatches[T any](items []T, limits *queue.Limits, call func([]T) error) error {
	var calls errgroup.Group
	calls.SetLimit(limits.Calls)
	for part := range slices.Chunk(items, limits.SettleBatch) {
		calls.Go(func() error { return call(part) })
	}
	return calls.Wait()
}
