package send

import (
	"context"
	"errors"

	"github.com/millrace/millrace/queue"
)

// chunk is a run of one caller's messages that fits in a batch.
type chunk struct {
	messages []queue.Message
	bytes    int
	results  []queue.Sent // final once done is closed
	done     chan struct{}

	// Once the chunk is submitted, these are guarded by Sender.mu.
	ctx       context.Context    // the caller's, and nil once the caller has left
	left      error              // why the caller left
	interrupt context.CancelFunc // set while an attempt holds the chunk
	finished  bool
}

// errUnsent is the result of a message that no attempt has answered for.
var errUnsent = errors.New("not sent")

// finish makes the results final. Unless nil, cause becomes the error of each message that is
// neither stored nor refused.
func (c *chunk) finish(cause error) {
	if c.finished {
		return
	}
	for i := range c.results {
		if err := c.results[i].Err; cause != nil && err != nil && !queue.IsPermanent(err) {
			c.results[i].Err = cause
		}
	}
	c.finished = true
	close(c.done)
}

// wait returns the chunk's results. When ctx ends first, it sees to it that no attempt follows.
func (s *Sender) wait(ctx context.Context, c *chunk, limits *queue.Limits) []queue.Sent {
	select {
	case <-c.done:
		return c.results
	case <-ctx.Done():
	}
	s.mu.Lock()
	c.ctx, c.left = nil, ctx.Err()
	interrupt := c.interrupt
	if interrupt == nil {
		c.finish(c.left)
	}
	s.mu.Unlock()
	switch {
	case interrupt == nil:
		return c.results
	case limits.Interruptible:
		interrupt()
		<-c.done
		return c.results
	}
	// Cutting the attempt short would only hide its outcome.
	results := make([]queue.Sent, len(c.messages))
	for i := range results {
		results[i].Err = &underWayError{ctx.Err(), c, i}
	}
	return results
}

// underWayError is a context's error, for a message that was on its way when the context ended.
type underWayError struct {
	error
	chunk *chunk
	index int
}

func (e *underWayError) Unwrap() error { return e.error }

// Follow calls then with the real outcome of a send. Mostly that is result, and the call is made
// before Follow returns. For a send that was under way when its context ended, the call comes from
// another goroutine, once the queue has answered.
func Follow(result queue.Sent, then func(outcome queue.Sent)) {
	e, ok := errors.AsType[*underWayError](result.Err)
	if !ok || queue.IsPermanent(result.Err) { // a refusal may wrap the error of an earlier message
		then(result)
		return
	}
	go func() {
		<-e.chunk.done
		then(e.chunk.results[e.index])
	}()
}
