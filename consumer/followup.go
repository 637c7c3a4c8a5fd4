package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/redact"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
)

// followUpWait is how long a job waits to run again when the queue would not take its follow-ups.
const followUpWait = 10 * time.Second

// Then names a job to enqueue, on the running job's queue, only if the running job succeeds. ctx
// is the one that the job was given. Follow-ups are enqueued before the job is acknowledged, so a
// crash may repeat them but cannot lose them. The job is sent as it is now, whatever becomes of next.
func Then(ctx context.Context, next job.Job, options ...producer.Option) error {
	f, ok := ctx.Value(followUpsKey{}).(*followUps)
	if !ok {
		return errors.New("consumer.Then needs the context of a job that a consumer is running")
	}
	frozen, err := freeze(next)
	if err == nil {
		err = producer.Check(frozen, options...)
	}
	if err != nil {
		return fmt.Errorf("consumer.Then: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return errors.New("consumer.Then was called after its job returned")
	}
	if last := len(f.list) - 1; last >= 0 && len(options)+len(f.list[last].options) == 0 {
		f.list[last].jobs = append(f.list[last].jobs, frozen)
	} else {
		f.list = append(f.list, followUp{ctx, []job.Job{frozen}, slices.Clone(options)})
	}
	return nil
}

type followUpsKey struct{}

type followUps struct {
	mu     sync.Mutex
	list   []followUp
	closed bool
}

// followUp is a run of jobs that one call can enqueue.
type followUp struct {
	ctx     context.Context // for its values, such as the trace
	jobs    []job.Job
	options []producer.Option
}

func (f *followUps) close() []followUp {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	return f.list
}

// followUpOptions gives follow-ups the consumer's payload options, unless they have their own.
func followUpOptions(o *Options) *producer.Options {
	options := *cmp.Or(o.FollowUps, &producer.Options{})
	options.Payloads = cmp.Or(options.Payloads, o.Payloads)
	if len(options.Middleware) > 0 {
		options.Middleware = append([]producer.Middleware{thaw}, options.Middleware...)
	}
	return &options
}

// enqueueFollowUps returns the error that the job is taken to have returned.
func (s *session) enqueueFollowUps(t *task, list []followUp) error {
	sent := false
	for _, f := range list {
		ctx, cancel := context.WithCancel(context.WithoutCancel(f.ctx))
		stop := context.AfterFunc(s.callCtx, cancel)
		results, err := t.source.producer.EnqueueAll(ctx, f.jobs, f.options...)
		stop()
		cancel()
		sent = sent || slices.ContainsFunc(results, func(r producer.Result) bool { return r.Err == nil })
		if queue.IsPermanent(err) && sent {
			// Each retry would send those again.
			return job.NoRetry(fmt.Errorf("the job succeeded, but only some of its follow-ups were enqueued: %w", err))
		}
		if queue.IsPermanent(err) {
			return fmt.Errorf("enqueuing follow-ups: %w", err)
		}
		if err != nil {
			s.log(t).Warn("could not enqueue a job's follow-ups; the job will run again", "job", t.info.Name, "error", redact.Error(err))
			return job.Snooze(followUpWait)
		}
	}
	return nil
}
