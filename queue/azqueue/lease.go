package azqueue

import (
	"context"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2/queueerror"

	"github.com/millrace/millrace/queue"
)

// lease holds a message's pop receipt. Every update spends the receipt, and only its reply has the
// next one, so an update goes on when its caller gives up. The caller may try again meanwhile: of
// the calls that carry one receipt, the service accepts only the first to arrive.
type lease struct {
	mu  sync.Mutex
	pop string
	// unanswered counts the updates that are on their way, and cancels ends them.
	unanswered int
	cancels    []context.CancelFunc
	// answered wakes the caller, of whom there is one at a time, when an update ends.
	answered chan struct{}
}

func newLease(pop string) *lease { return &lease{pop: pop, answered: make(chan struct{}, 1)} }

// use makes a call with the pop receipt, and again with the next if an earlier update has spent it.
func (l *lease) use(ctx context.Context, call func(pop string) error) error {
	for {
		pop, _ := l.state()
		err := call(pop)
		if err == nil {
			return nil
		}
		next, unanswered := l.state()
		for next == pop && unanswered > 0 && staleReceipt(err) {
			select {
			case <-l.answered:
				next, unanswered = l.state()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if next == pop {
			return err
		}
	}
}

func (l *lease) state() (pop string, unanswered int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pop, l.unanswered
}

// update has send replace the pop receipt. It waits until ctx ends, but send may take until the timeout.
func (l *lease) update(ctx context.Context, calls *background, timeout time.Duration,
	send func(ctx context.Context, pop string) (next string, err error),
) error {
	return l.use(ctx, func(pop string) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		sending, cancel := context.WithTimeout(calls.ctx, timeout)
		l.begin(cancel)
		result := make(chan error, 1)
		finish := func(next string, err error) {
			cancel()
			l.finish(next)
			result <- err
		}
		if !calls.start(func() { finish(send(sending, pop)) }) {
			finish("", queue.ErrClosed)
		}
		select {
		case err := <-result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func (l *lease) begin(cancel context.CancelFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unanswered++
	l.cancels = append(l.cancels, cancel)
}

// finish records the end of an update, with the receipt that it brought, if any.
func (l *lease) finish(next string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unanswered--
	if next != "" {
		l.replace(next)
	}
	select {
	case l.answered <- struct{}{}:
	default:
	}
}

// end is for when the message has been deleted.
func (l *lease) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replace(l.pop)
}

// replace takes the next receipt, and cancels the updates that carry the spent one. It needs mu.
func (l *lease) replace(next string) {
	for _, cancel := range l.cancels {
		cancel()
	}
	l.pop, l.cancels = next, nil
}

// staleReceipt reports that the service refused a pop receipt, which it does in either of two ways.
func staleReceipt(err error) bool {
	return queueerror.HasCode(err, queueerror.MessageNotFound, queueerror.PopReceiptMismatch)
}

// background runs the calls that may outlive their callers, until the queue is closed.
type background struct {
	ctx    context.Context
	cancel context.CancelFunc
	// mu keeps a call from starting while stop waits.
	mu    sync.Mutex
	calls sync.WaitGroup
}

// start runs call and reports true, unless stop has been called.
func (b *background) start(call func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return false
	}
	b.calls.Go(call)
	return true
}

func (b *background) stop() {
	b.mu.Lock()
	b.cancel()
	b.mu.Unlock()
	b.calls.Wait()
}
