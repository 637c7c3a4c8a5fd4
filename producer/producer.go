// Package producer puts jobs on a queue.
//
//	p := producer.New(q, nil)
//	id, err := p.Enqueue(ctx, HelloWho{Who: "World"}, producer.Delay(time.Minute))
//
// A job whose enqueue returned no error is stored. After an error it may or may not be, unless the
// error is [queue.Permanent]: a reply can be lost after the service has acted. On SQLite, a context
// that ends never leaves it in doubt: an enqueue that returns the context's error stored nothing.
package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/internal/core/codec"
	"github.com/millrace/millrace/internal/core/send"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/state"
)

// Options configures a [Producer]. The zero value and nil are the defaults.
type Options struct {
	// MaxJobBytes is the largest descriptor, before any compression. The default, 128 MiB, is
	// also the consumer's.
	MaxJobBytes int
	// Payloads and State override those that the queue has from millrace.With. With no payload
	// options, a job that does not fit the queue is compressed, and refused if that is not enough.
	Payloads *payload.Options
	State    state.Store

	// Middleware wraps every enqueue, the first outermost.
	Middleware []Middleware
}

// Outgoing is a job on its way to the queue. Middleware may change the message.
type Outgoing struct {
	Job     job.Job
	Message queue.Message
}

// Handler enqueues jobs and returns a result for each, in order. A list of thousands may reach it
// in several calls.
type Handler func(ctx context.Context, jobs []Outgoing) []Result

// Middleware wraps a [Handler], as to add headers, trace or refuse.
type Middleware func(next Handler) Handler

// Result is what became of one job.
type Result struct {
	// ID is the job's ID, when Err is nil.
	ID  string
	Err error
}

// Producer enqueues jobs on one queue. It is safe for concurrent use, and merges concurrent calls
// into batches, so share one. It needs no closing.
type Producer struct {
	queue   queue.Queue
	options Options
	codec   codec.Codec
	invalid error // what is wrong with the options
	sender  *send.Sender
	handler Handler
	// committing holds a *commit for each unique job that is on its way through the middleware.
	committing sync.Map
	// stateName is that of the borrowed state, once a unique job has needed it.
	stateName atomic.Pointer[string]
}

// New returns a producer for q.
func New(q queue.Queue, options *Options) *Producer {
	p := &Producer{queue: q, sender: send.New(q)}
	if options != nil {
		p.options = *options
	}
	p.codec = codec.For(q, p.options.Payloads, p.options.MaxJobBytes)
	p.invalid = p.codec.Check()
	p.handler = p.send
	for _, wrap := range slices.Backward(p.options.Middleware) {
		p.handler = wrap(p.handler)
	}
	return p
}

// Enqueue stores one job and returns its ID. The job is a value of a job type or a [job.Descriptor].
func (p *Producer) Enqueue(ctx context.Context, j job.Job, options ...Option) (id string, err error) {
	result := p.enqueue(ctx, []job.Job{j}, options)[0]
	return result.ID, result.Err
}

// EnqueueAll stores jobs in as few calls as the queue allows, and returns a result for each, in
// order. The options apply to each job. One job's failure does not stop the others, except those
// after it in an ordered group; the error counts the failures and wraps the first.
func (p *Producer) EnqueueAll(ctx context.Context, jobs []job.Job, options ...Option) ([]Result, error) {
	results := p.enqueue(ctx, jobs, options)
	first, failed := 0, 0
	for i, result := range slices.Backward(results) {
		if result.Err != nil {
			first, failed = i, failed+1
		}
	}
	if failed > 0 {
		return results, fmt.Errorf("%d of %d jobs were not enqueued, the first at index %d: %w", failed, len(jobs), first, results[first].Err)
	}
	return results, nil
}

// Check returns what is wrong with a job or its options, whatever the queue, and sends nothing.
func Check(j job.Job, options ...Option) error {
	if _, err := newMessage(options, 1); err != nil {
		return err
	}
	_, err := job.Marshal(j)
	return err
}

// window is how many jobs of a long list are encoded while the ones before them are being sent.
const window = 2000

func (p *Producer) enqueue(ctx context.Context, jobs []job.Job, options []Option) []Result {
	results := make([]Result, len(jobs))
	template, err := newMessage(options, len(jobs))
	if err = cmp.Or(p.invalid, err); err != nil {
		failAll(results, queue.Permanent(err))
		return results
	}
	if len(jobs) <= window || template.Group != "" {
		_ = p.handle(ctx, p.encodeAll(jobs, &template, results), results) // results has it too
		return results
	}
	var encoding sync.WaitGroup
	defer encoding.Wait()
	next := p.encodeAll(jobs[:window], &template, results)
	for start := 0; start < len(jobs); start += window {
		outgoing, end := next, min(start+window, len(jobs))
		encoding.Go(func() { next = p.encodeAll(jobs[end:min(end+window, len(jobs))], &template, results[end:]) })
		down := p.handle(ctx, outgoing, results[start:end])
		if encoding.Wait(); down != nil {
			failAll(results[end:], down) // so that an outage costs one wait
			break
		}
	}
	return results
}

func failAll(results []Result, err error) {
	for i := range results {
		results[i].Err = err
	}
}

// encodeAll returns the jobs that can be sent, and puts the errors of the others in results.
func (p *Producer) encodeAll(jobs []job.Job, template *queue.Message, results []Result) []Outgoing {
	outgoing := make([]Outgoing, 0, len(jobs))
	for i, j := range jobs {
		body, err := p.codec.Marshal(j)
		switch {
		case err == nil:
			outgoing = append(outgoing, Outgoing{Job: j, Message: *template})
			m := &outgoing[len(outgoing)-1].Message
			m.Body, m.Headers = body, maps.Clone(template.Headers)
		case template.Group == "":
			results[i].Err = queue.Permanent(err)
		default:
			failAll(results, queue.Permanent(fmt.Errorf("job %d of the group: %w", i, err)))
			return nil
		}
	}
	return outgoing
}

// handle fills in the results that encodeAll left open. It returns an error if the queue seems to
// be down: it took no job, and not because it refused them.
func (p *Producer) handle(ctx context.Context, outgoing []Outgoing, results []Result) (down error) {
	if len(outgoing) == 0 {
		return nil
	}
	sent := p.handler(ctx, outgoing)
	if last := sent[len(sent)-1].Err; !slices.ContainsFunc(sent, func(r Result) bool { return r.Err == nil }) && !queue.IsPermanent(last) {
		down = last
	}
	for i := range results {
		if results[i].Err == nil {
			results[i], sent = sent[0], sent[1:]
		}
	}
	return down
}

// send is the innermost handler.
func (p *Producer) send(ctx context.Context, jobs []Outgoing) []Result {
	messages := make([]queue.Message, len(jobs))
	for i := range jobs {
		messages[i] = jobs[i].Message
	}
	results := make([]Result, len(jobs))
	p.pack(ctx, messages, results)
	if err := ctx.Err(); err != nil {
		failAll(results, queue.Permanent(err)) // nothing was sent, so the payloads can go
	}
	// Each run of messages is one send. It ends at one that could not be packed, or that takes a key.
	for start, end := 0, 0; start < len(messages); start = end + 1 {
		var keyed *commit
		for end = start; end < len(messages) && results[end].Err == nil; end++ {
			if keyed = p.commitOf(&messages[end]); keyed != nil {
				break
			}
		}
		if end > start {
			for i, sent := range p.sender.Send(ctx, messages[start:end]) {
				results[start+i] = Result{ID: sent.ID, Err: sent.Err}
			}
		}
		if keyed != nil {
			results[end] = keyed.send(ctx, messages[end])
		}
	}
	p.discard(ctx, jobs, messages, results)
	for i := range results {
		if errors.Is(results[i].Err, errDuplicate) {
			results[i].Err = nil
		}
	}
	return results
}
