package servicebus

import (
	"context"
	"iter"
	"math"
	"time"

	"github.com/millrace/millrace/internal/core/retry"
)

const (
	// pageSize is how many messages an operator's command asks for at once.
	pageSize = 100
	// unbounded is above every sequence number.
	unbounded = math.MaxInt64
)

// access makes a call on a plain or a session receiver.
type access func(context.Context, func(context.Context, reader) error) error

func through[T interface {
	reader
	closer
}](l *link[T]) access {
	return func(ctx context.Context, call func(context.Context, reader) error) error {
		return l.do(ctx, func(receiver T) error { return call(ctx, receiver) })
	}
}

// patiently gives each call a deadline, and repeats it after a passing fault.
func (use access) patiently() access {
	return func(ctx context.Context, call func(context.Context, reader) error) error {
		return retry.Do(ctx, func(ctx context.Context) error { return use(ctx, call) })
	}
}

// browse returns a way to peek at the whole entity. The SDK's peek names no session, so any
// session's receiver shows them all.
func (e *entity) browse() (use access, done func()) {
	if !e.q.sessions.Load() {
		return through(e.receiver), func() {}
	}
	unused := e.newUnusedSession()
	return through(unused), unused.shut
}

func (use access) peek(ctx context.Context, from int64, count int) (page []*received, err error) {
	err = use(ctx, func(ctx context.Context, r reader) (err error) {
		page, err = peek(ctx, r, from, count)
		return err
	})
	return page, err
}

// fetch receives up to count messages. It returns none if none come within the wait.
func (use access) fetch(ctx context.Context, count int, wait time.Duration) (page []*received, err error) {
	err = use(ctx, func(ctx context.Context, r reader) (err error) {
		waiting, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		if page, err = fetch(waiting, r, count, busyLinger); len(page) == 0 && err == nil {
			return ctx.Err()
		}
		return err
	})
	return page, err
}

// last returns the highest sequence number, or -1 if there are no messages. It doubles its step
// while it finds some and halves it when it does not, so that it reads few of them. With
// partitions, whose numbers say nothing of a message's age, it returns unbounded.
func (use access) last(ctx context.Context) (int64, error) {
	last := int64(-1)
	for step := int64(1); step > 0; {
		page, err := use.peek(ctx, last+step, 1)
		switch {
		case err != nil:
			return 0, err
		case len(page) == 0:
			step /= 2
		case *page[0].SequenceNumber > beyondTheEnd:
			return unbounded, nil
		default:
			last, step = *page[0].SequenceNumber, step*2
		}
	}
	return last, nil
}

// scan yields the messages up to the number last, without locking them. With partitions it yields
// some of them, as each page is from whichever partition answers.
func (use access) scan(ctx context.Context, last int64) iter.Seq2[*received, error] {
	return func(yield func(*received, error) bool) {
		for from := int64(0); from <= last; {
			// A short page is not the end: the service also limits a page's bytes.
			page, err := use.peek(ctx, from, pageSize)
			if err != nil {
				yield(nil, err)
			}
			if len(page) == 0 {
				return
			}
			for _, m := range page {
				if number := *m.SequenceNumber; number < from || number > last || !yield(m, nil) {
					return
				}
				from = *m.SequenceNumber + 1
			}
		}
	}
}
