package azqueue

import (
	"context"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2/queueerror"

	"github.com/millrace/millrace/internal/core/wake"
	"github.com/millrace/millrace/queue"
)

// popReceipt is the service's proof of a lease. Every update spends it, and only the update's reply
// has the next one, so an update goes on when its caller gives up. The caller may try again
// meanwhile: of the calls that carry one receipt, the service accepts only the first to arrive.
type popReceipt struct {
	mu      sync.Mutex
	current string
	// unanswered counts the updates that are on their way, and cancels ends them.
	unanswered int
	cancels    []context.CancelFunc
	// answered wakes the caller when an update ends.
	answered wake.Signal
}

// use makes a call with the receipt, and again with the next one if an earlier update has spent it.
func (p *popReceipt) use(ctx context.Context, call func(pop string) error) error {
	pop, _ := p.state()
	for err := call(pop); err != nil; {
		answered := p.answered.Next()
		switch next, unanswered := p.state(); {
		case next != pop:
			pop, err = next, call(next)
		case unanswered == 0 || !staleReceipt(err):
			return err
		default:
			select {
			case <-answered:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

func (p *popReceipt) state() (pop string, unanswered int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current, p.unanswered
}

// update has send replace the receipt. It waits until ctx ends, but send may go on until the timeout
// or until the queue is closed.
func (q *Queue) update(ctx context.Context, p *popReceipt, timeout time.Duration,
	send func(ctx context.Context, pop string) (next string, err error),
) error {
	return p.use(ctx, func(pop string) error {
		if q.closed() {
			return queue.ErrClosed
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		sending, cancel := context.WithTimeout(q.alive, timeout)
		p.mu.Lock()
		p.unanswered, p.cancels = p.unanswered+1, append(p.cancels, cancel)
		p.mu.Unlock()
		result := make(chan error, 1)
		q.updates.RLock()
		go func() {
			defer q.updates.RUnlock()
			defer cancel()
			next, err := send(sending, pop)
			p.finishUpdate(next)
			result <- err
		}()
		select {
		case err := <-result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// finishUpdate records the end of an update, with the receipt that it brought, if any.
func (p *popReceipt) finishUpdate(next string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unanswered--; next != "" {
		p.current = next
		p.cancelUpdatesLocked()
	}
	p.answered.Fire()
}

// deleted ends the updates of a message that is gone.
func (p *popReceipt) deleted() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancelUpdatesLocked()
}

// cancelUpdatesLocked ends the updates that are on their way, as the receipt that they carry is spent.
func (p *popReceipt) cancelUpdatesLocked() {
	for _, cancel := range p.cancels {
		cancel()
	}
	p.cancels = nil
}

// staleReceipt reports that the service refused a pop receipt, which it does in either of two ways.
func staleReceipt(err error) bool {
	return queueerror.HasCode(err, queueerror.MessageNotFound, queueerror.PopReceiptMismatch)
}
