package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/core/probe"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/state"
)

// errAdminOnly refuses what needs to send or receive.
var errAdminOnly = fmt.Errorf("%w: give New the whole queue, and not only its Admin methods", queue.ErrUnsupported)

// Check compares the service's settings with what a worker needs, and changes nothing. Each warning
// says what to set, and an error means that no job could pass. A driver that is no [queue.Checker] is
// only asked for its counts.
func (c *Client) Check(ctx context.Context) (warnings []string, err error) {
	if checker, ok := queue.As[queue.Checker](c.admin); ok {
		return checker.Check(ctx)
	}
	_, err = c.Counts(ctx)
	return nil, err
}

// CheckStore puts, gets and deletes a payload in the options' Store.
func CheckStore(ctx context.Context, options *payload.Options) error {
	payloads := *cmp.Or(options, &payload.Options{})
	payloads.OffloadIf, payloads.LinkHosts = nil, nil
	pointer := queue.Message{Body: []byte(rand.Text())}
	if err := payloads.Offload(ctx, &pointer); err != nil {
		return err
	}
	restored := pointer // Restore verifies the checksum
	return cmp.Or(payloads.Restore(ctx, &restored, payload.Budget{}), payloads.Delete(ctx, &pointer))
}

// Probe tries all that a worker does, by running jobs of its own, in about 15 seconds. It tells report,
// if set, how each step went, and returns the first failure.
//
// It is for a scratch queue that nobody else uses. It refuses one that holds jobs or dead letters, or
// that cannot be counted.
func (c *Client) Probe(ctx context.Context, report func(step string, err error)) (failure error) {
	if err := c.requireEmpty(ctx); err != nil {
		return fmt.Errorf("the probe needs an empty scratch queue: %w", err)
	}
	note := func(step probe.Step, err error) {
		if report != nil {
			report(string(step), err)
		}
		if failure == nil && err != nil {
			failure = fmt.Errorf("%s: %w", step, err)
		}
	}
	for step, err := range probe.Queue(ctx, c.queue, c.admin) {
		note(step, err)
	}
	if store, err := state.For(c.queue, nil); err == nil {
		note(probe.Swap, probe.State(ctx, store))
	}
	return cmp.Or(ctx.Err(), failure)
}

func (c *Client) requireEmpty(ctx context.Context) error {
	if c.queue == nil {
		return errAdminOnly
	}
	counts, err := c.Counts(ctx)
	if err != nil || counts.Ready == nil {
		return cmp.Or(err, errors.New("this one cannot be counted"))
	}
	for _, n := range []*int{counts.Ready, counts.Delayed, counts.Running, counts.Dead} {
		if n != nil && *n > 0 {
			return errors.New("this one holds jobs or dead letters")
		}
	}
	return nil
}
