package relay

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// batchSize is the most messages that SQS takes in one call.
const batchSize = 10

// Step makes one attempt at a batch of settlements, and returns one error for each.
type Step func(context.Context, []queue.Settlement) []error

// inTurn does step for any number of settlements, one batch after another.
func inTurn(ctx context.Context, settlements []queue.Settlement, step Step) (errs []error) {
	for batch := range slices.Chunk(settlements, batchSize) {
		errs = append(errs, step(ctx, batch)...)
	}
	return errs
}

// InBatches does step for so many batches at once, and repeats the settlements that fail in passing.
// It passes over lost leases, and starts no more batches after any other fault that lasts.
func InBatches(ctx context.Context, settlements []queue.Settlement, atOnce int, step Step) error {
	calls, failed := errgroup.WithContext(ctx)
	calls.SetLimit(atOnce)
	for batch := range slices.Chunk(settlements, batchSize) {
		if failed.Err() != nil {
			break
		}
		calls.Go(func() error {
			return retry.Do(ctx, func(ctx context.Context) (last error) {
				var again []queue.Settlement
				for i, err := range step(ctx, batch) {
					if err != nil && !errors.Is(err, queue.ErrLeaseLost) {
						again, last = append(again, batch[i]), err
					}
				}
				batch = again
				return last
			})
		})
	}
	return calls.Wait()
}
