// Package move carries jobs from one queue to another. A job leaves the first only once the second
// has it, so a crash may repeat a job but cannot lose one.
//
//	result, err := move.Run(ctx, from, to, move.Options{Lease: 30 * time.Second, Logger: logger})
package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/internal/core/send"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/state"
)

const (
	// maxBytes bounds the bodies that are held at once.
	maxBytes = 64 << 20
	// maxRefused bounds the refused jobs that are held out of the way until a move ends.
	maxRefused = 1000
	// refusedWait is how long a refused job stays out of the way of a move that follows.
	refusedWait = time.Minute
	// pollWait paces a move that follows an empty queue which cannot block.
	pollWait = time.Second
)

// Options configures [Run].
type Options struct {
	// Follow goes on until the context ends, through outages of either queue.
	Follow bool
	Lease  time.Duration
	Logger *slog.Logger
	// Payloads fits jobs to the second queue. Pointers are carried as they are.
	Payloads *payload.Options
	// State, if set, holds the first queue's unique keys.
	State state.Store
	// Moved, if set, is told of each batch, from several goroutines.
	Moved func(jobs int)
}

// Result counts what became of the jobs that were received.
type Result struct {
	Moved int
	// Expired jobs were past their TTL, and were dropped.
	Expired int
	// Refused jobs are still on the first queue, as the second cannot take them.
	Refused int
}

type mover struct {
	Options
	from, to queue.Queue
	limits   queue.Limits
	sender   *send.Sender
	loops    *errgroup.Group
	// received and sent are set once a queue has answered. From then on a refusal may pass too.
	received, sent atomic.Bool
	warnOnce       sync.Once

	mu      sync.Mutex
	result  Result
	refusal error    // the first
	aside   []*lease // refused jobs
}

// Run moves the jobs that are due until none is left or ctx ends. It finishes the batches in hand.
func Run(ctx context.Context, from, to queue.Queue, options Options) (Result, error) {
	m := &mover{Options: options, from: from, to: to, limits: from.Limits(), sender: send.New(to)}
	m.loops, ctx = errgroup.WithContext(ctx)
	m.loops.SetLimit(m.limits.Receivers)
	m.loops.Go(func() error { return m.loop(ctx, m.Follow) })
	err := m.loops.Wait()
	for _, held := range m.aside {
		err = cmp.Or(err, m.settle(ctx, putBack(held.end(), 0)))
	}
	return m.result, cmp.Or(err, m.refusal)
}

// loop carries batches until the queue is empty, or for ever if it stays. Only a receive that
// waited EmptyWait and did not fail shows an empty queue. A full batch calls in another loop.
func (m *mover) loop(ctx context.Context, stay bool) error {
	request := queue.Request{
		Max: m.limits.ReceiveBatch, MaxBytes: maxBytes / m.limits.Receivers, Lease: m.Lease, Wait: m.limits.EmptyWait,
	}
	if stay {
		request.Wait = m.limits.MaxWait
	}
	for ctx.Err() == nil {
		var batch []*queue.Delivery
		err := m.persist(ctx, "receiving", &m.received, func() (err error) {
			batch, err = m.receive(ctx, request)
			return err
		})
		switch {
		case len(batch) > 0:
			if len(batch) == request.Max {
				m.loops.TryGo(func() error { return m.loop(ctx, false) })
			}
			if err := m.carry(ctx, batch); err != nil {
				return err
			}
		case ctx.Err() != nil:
		case err != nil || !stay:
			return err
		case request.Wait == 0:
			retry.Sleep(ctx, pollWait)
		}
	}
	return nil
}

// receive gives each try its wait on top of a call's usual time, which may be the shorter of the two.
func (m *mover) receive(ctx context.Context, request queue.Request) (batch []*queue.Delivery, err error) {
	err = retry.Do(ctx, func(context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, request.Wait+retry.CallTimeout)
		defer cancel()
		batch, err = m.from.Receive(ctx, request)
		return err
	})
	return batch, err
}

// persist calls once, or when following, until the call succeeds or ctx ends.
func (m *mover) persist(ctx context.Context, doing string, answered *atomic.Bool, call func() error) error {
	waits := retry.Backoff()
	for first := true; ; first = false {
		err := call()
		switch {
		case err == nil:
			if answered.Store(true); !first {
				m.Logger.Info("the queue is working again", "while", doing)
			}
			return nil
		case !m.Follow || ctx.Err() != nil || queue.IsPermanent(err) && !answered.Load():
			return fmt.Errorf("%s: %w", doing, err)
		case first:
			m.Logger.Warn("the queue is failing", "while", doing, "error", err)
		}
		if !retry.Sleep(ctx, waits.NextBackOff()) {
			return fmt.Errorf("%s: %w", doing, err)
		}
	}
}

// carry sends a batch under its leases, and then settles each job by what became of it.
func (m *mover) carry(ctx context.Context, batch []*queue.Delivery) error {
	var pending []*parcel
	var done, refused, unsent []*queue.Delivery
	for _, d := range batch {
		if !d.Expires.IsZero() && time.Now().After(d.Expires) {
			done = append(done, d)
		} else {
			pending = append(pending, &parcel{Delivery: d})
		}
	}
	expired := len(done)

	var refusal error
	held := m.hold(ctx, batch)
	sendErr := m.persist(ctx, "sending", &m.sent, func() (failure error) {
		var again []*parcel
		for i, sent := range m.send(ctx, pending) {
			switch d := pending[i]; {
			case sent.Err == nil:
				done = append(done, d.Delivery)
			case errors.Is(sent.Err, queue.ErrTooLarge), errors.Is(sent.Err, queue.ErrUnsupported):
				m.unpack(ctx, d)
				refused, refusal = append(refused, d.Delivery), cmp.Or(refusal, fmt.Errorf("job %s was refused: %w", d.ID, sent.Err))
			default:
				again, failure = append(again, d), cmp.Or(failure, sent.Err)
			}
		}
		pending = again
		return failure
	})
	m.freeKeys(ctx, done)
	held.end()
	if m.Follow && ctx.Err() != nil {
		sendErr = nil // asked to stop during an outage
	}

	for _, p := range pending {
		unsent = append(unsent, p.Delivery)
	}
	settlements := putBack(unsent, 0)
	for _, d := range done {
		settlements = append(settlements, queue.Settlement{Delivery: d, Action: queue.Ack})
	}
	m.count(len(done)-expired, expired)
	refusedErr := m.setAside(ctx, refused, refusal)
	return cmp.Or(sendErr, m.settle(ctx, settlements), refusedErr)
}

// send outlasts ctx, so that the fate of each job is known. A queue hands out one job of a group at
// a time, so a batch has no order to keep, and one job's refusal must not hold back another.
func (m *mover) send(ctx context.Context, batch []*parcel) []queue.Sent {
	ctx = context.WithoutCancel(ctx)
	results := make([]queue.Sent, len(batch))
	var grouped sync.WaitGroup
	var plain []queue.Message
	var places []int
	var storeErr error
	for i, p := range batch {
		err := storeErr
		if err == nil {
			err = m.pack(ctx, p)
		}
		if results[i].Err = err; err != nil {
			if !queue.IsPermanent(err) {
				storeErr = err // each of the rest might wait for the store as long
			}
			continue
		}
		message := *p.packed
		if message.Group == "" {
			plain, places = append(plain, message), append(places, i)
			continue
		}
		grouped.Go(func() { results[i] = m.sender.Send(ctx, []queue.Message{message})[0] })
	}
	for i, sent := range m.sender.Send(ctx, plain) {
		results[places[i]] = sent
	}
	grouped.Wait()
	return results
}

func (m *mover) count(moved, expired int) {
	if m.Moved != nil {
		m.Moved(moved)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.result.Moved += moved
	m.result.Expired += expired
}

// setAside keeps refused jobs from blocking the rest.
func (m *mover) setAside(ctx context.Context, refused []*queue.Delivery, refusal error) error {
	if len(refused) == 0 {
		return nil
	}
	if m.Follow {
		m.Logger.Error("jobs stay on the first queue", "jobs", len(refused), "error", refusal)
		return m.settle(ctx, putBack(refused, refusedWait))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.aside, m.refusal = append(m.aside, m.hold(ctx, refused)), cmp.Or(m.refusal, refusal)
	if m.result.Refused += len(refused); m.result.Refused > maxRefused {
		return m.refusal
	}
	return nil
}

// history is d's History for a copy, of which the back end no longer reports Uncounted.
func history(d *queue.Delivery) queue.History {
	h := d.History
	h.Bounces += d.Uncounted
	return h
}

func putBack(batch []*queue.Delivery, delay time.Duration) []queue.Settlement {
	var settlements []queue.Settlement
	for _, d := range batch {
		wait := max(delay, time.Until(d.NotBefore))
		settlements = append(settlements, queue.Settlement{Delivery: d, Action: queue.Bounce, Delay: wait, History: history(d)})
	}
	return settlements
}
