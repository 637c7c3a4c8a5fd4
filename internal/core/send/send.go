// Package send batches messages to a queue's limits and retries temporary failures.
package send

import (
	"context"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/queue"
)

// Sender merges concurrent sends: it sends at once, and what arrives meanwhile is
// the next batch. It keeps no goroutine while idle.
type Sender struct {
	queue queue.Queue

	mu          sync.Mutex
	pending     []*chunk
	waiting     int         // messages in pending
	bytes       int         // their size
	calls       int         // goroutines that are sending
	holdTimer   *time.Timer // set while a part-filled batch is held back
	overdue     bool        // that batch has waited for maxHold
	manyCallers bool        // the last batch had several callers, so the next is worth gathering
}

// New returns a sender to q.
func New(q queue.Queue) *Sender { return &Sender{queue: q} }

// Send returns a result for each message, in order. A permanent error means that the message was
// certainly not sent; after any other error it may have been. Send fills in each empty DedupID.
// The messages of a group are sent in order, and no batch of them follows one that had a failure.
//
// Once Send has returned, no attempt starts. One may still be under way if ctx ended; see [Follow].
func (s *Sender) Send(ctx context.Context, messages []queue.Message) []queue.Sent {
	drawDedupIDs(messages)
	limits := s.queue.Limits()
	if len(messages) > 1 && slices.ContainsFunc(messages, func(m queue.Message) bool { return m.Group != "" }) {
		return s.sendInOrder(ctx, messages, &limits)
	}
	return s.sendAtOnce(ctx, s.split(ctx, messages, &limits), len(messages), &limits)
}

// sendAtOnce sends chunks in any order, and returns the results of their count messages.
func (s *Sender) sendAtOnce(ctx context.Context, chunks []*chunk, count int, limits *queue.Limits) []queue.Sent {
	if !limits.InTransaction {
		s.submit(limits, chunks)
	}
	results := make([]queue.Sent, 0, count)
	for _, c := range chunks {
		if limits.InTransaction && !c.finished {
			c.results = s.queue.Send(ctx, c.messages)
			c.finish(nil)
		}
		results = append(results, s.wait(ctx, c, limits)...)
	}
	return results
}

// drawDedupIDs lets a service recognize a send that is repeated after a lost reply. The IDs count up
// from a random one, which spares a long list the cost of drawing each.
func drawDedupIDs(messages []queue.Message) {
	id := uuid.New()
	for i := range messages {
		if m := &messages[i]; m.DedupID == "" {
			binary.BigEndian.PutUint32(id[12:], binary.BigEndian.Uint32(id[12:])+1)
			m.DedupID = id.String()
		}
	}
}

// split cuts messages into chunks. One that is too large gets a chunk that has failed already.
func (s *Sender) split(ctx context.Context, messages []queue.Message, limits *queue.Limits) []*chunk {
	var chunks []*chunk
	var open *chunk
	results := slices.Repeat([]queue.Sent{{Err: errUnsent}}, len(messages))
	for i := range messages {
		size := s.queue.Size(&messages[i])
		tooLarge := size > limits.MessageBytes
		if open == nil || tooLarge || len(open.messages) == limits.SendBatch || open.bytes+size > limits.BatchBytes {
			open = &chunk{ctx: ctx, messages: messages[i:i], results: results[i:i], done: make(chan struct{})}
			chunks = append(chunks, open)
		}
		open.messages, open.results = open.messages[:len(open.messages)+1], open.results[:len(open.results)+1]
		open.bytes += size
		if tooLarge {
			open.finish(fmt.Errorf("%w: it is %d bytes as encoded, and the queue takes %d", queue.ErrTooLarge, size, limits.MessageBytes))
			open = nil
		}
	}
	return chunks
}

func (s *Sender) submit(limits *queue.Limits, chunks []*chunk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range chunks {
		if c.finished {
			continue
		}
		s.pending = append(s.pending, c)
		s.waiting += len(c.messages)
		s.bytes += c.bytes
		if s.calls < limits.Calls && s.shouldSend(limits, s.calls) {
			s.calls++
			go s.flush(*limits)
		}
	}
	s.startHoldTimer(limits)
}

// maxHold is how long a part-filled batch waits for a call that may be hanging.
const maxHold = 100 * time.Millisecond

func (s *Sender) startHoldTimer(limits *queue.Limits) {
	if s.holdTimer != nil || s.waiting == 0 || limits.Calls == 1 {
		return
	}
	s.holdTimer = time.AfterFunc(maxHold, func() {
		limits := s.queue.Limits()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.holdTimer = nil; s.waiting > 0 && s.calls < limits.Calls {
			s.calls, s.overdue = s.calls+1, true
			go s.flush(limits)
		}
	})
}

// shouldSend holds back a part-filled batch while other calls are out: services bill by the request.
func (s *Sender) shouldSend(limits *queue.Limits, others int) bool {
	return s.waiting > 0 && (others == 0 || s.overdue || s.waiting >= limits.SendBatch || s.bytes >= limits.BatchBytes)
}

func (s *Sender) flush(limits queue.Limits) {
	for {
		batch := s.nextBatch(&limits)
		if batch == nil {
			return
		}
		if err := s.deliver(batch); err != nil {
			s.failPending(err)
		}
	}
}

// nextBatch returns the next batch, or nil when this goroutine is to end.
func (s *Sender) nextBatch(limits *queue.Limits) []*chunk {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Callers who were just answered are about to send again: yield while the batch grows.
	for seen := -1; s.manyCallers && seen < s.waiting && s.waiting < limits.SendBatch; {
		seen = s.waiting
		s.mu.Unlock()
		runtime.Gosched()
		s.mu.Lock()
	}
	if !s.shouldSend(limits, s.calls-1) {
		s.calls, s.overdue = s.calls-1, false
		s.startHoldTimer(limits)
		return nil
	}
	s.overdue = false
	n, count, bytes := 0, 0, 0
	for _, c := range s.pending {
		if n > 0 && (count+len(c.messages) > limits.SendBatch || bytes+c.bytes > limits.BatchBytes) {
			break
		}
		n, count, bytes = n+1, count+len(c.messages), bytes+c.bytes
	}
	s.manyCallers = len(s.pending) > 1
	batch := slices.Clone(s.pending[:n])
	clear(s.pending[:n])
	s.pending, s.waiting, s.bytes = s.pending[n:], s.waiting-count, s.bytes-bytes
	return batch
}

// failPending fails all that is waiting, so that an outage costs a long bulk send one wait, not one a batch.
func (s *Sender) failPending(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.pending {
		c.finish(err)
	}
	s.pending, s.waiting, s.bytes = nil, 0, 0
}
