package servicebus

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/millrace/millrace/queue"
)

// link holds an SDK sender or receiver, opens it when it is needed, and replaces it when it breaks.
// The SDK cannot be left to do that: calls that find its link closed each open one of their own,
// and a link that was refused for good stays broken after the cause is mended.
type link[T closer] struct {
	entity *entity
	// open returns a value that is connected.
	open func(context.Context) (T, error)

	current atomic.Pointer[T]
	opening chan struct{}
}

func newLink[T closer](e *entity, open func(context.Context) (T, error)) *link[T] {
	return &link[T]{entity: e, open: open, opening: make(chan struct{}, 1)}
}

// do makes a call on the link, and explains its error.
func (l *link[T]) do(ctx context.Context, call func(T) error) error {
	held, err := l.get(ctx)
	if err != nil {
		return err
	}
	err = l.entity.explain(func() (err error) {
		defer survive(&err)
		return call(*held)
	}())
	for _, broken := range []error{errDisconnected, errNotFound, errDenied, errUnavailable} {
		if errors.Is(err, broken) {
			l.drop(held)
		}
	}
	return err
}

func (l *link[T]) get(ctx context.Context) (*T, error) {
	q := l.entity.q
	if q.life.Err() != nil {
		return nil, queue.ErrClosed
	}
	if held := l.current.Load(); held != nil {
		return held, nil
	}
	select {
	case l.opening <- struct{}{}:
		defer func() { <-l.opening }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if held := l.current.Load(); held != nil {
		return held, nil
	}

	ctx, cancel := q.untilClosed(ctx)
	defer cancel()
	var opened T
	err := l.entity.attach(ctx, func() (err error) {
		opened, err = l.open(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	if l.entity == q.target {
		if err := q.subscribed(ctx); err != nil {
			dismiss(opened)
			return nil, err
		}
	}
	l.current.Store(&opened)
	if q.life.Err() != nil {
		l.drop(&opened)
		return nil, queue.ErrClosed
	}
	return &opened, nil
}

// drop closes held, unless it was replaced already. The next call opens a new one.
func (l *link[T]) drop(held *T) {
	if held != nil && l.current.CompareAndSwap(held, nil) && !l.entity.q.spawn(func() { dismiss(*held) }) {
		dismiss(*held)
	}
}

func (l *link[T]) shut() {
	if held := l.current.Swap(nil); held != nil {
		dismiss(*held)
	}
}
