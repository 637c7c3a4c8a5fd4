package sqs

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/millrace/millrace/internal/envelope"
	"github.com/millrace/millrace/internal/relay"
	"github.com/millrace/millrace/queue"
)

const (
	// capMargin keeps a lease short of the service's twelve hours, which it refuses to pass.
	capMargin = time.Minute
	// lastLease is the least that a lease is shortened to: the time that its job has to stop in.
	lastLease = 30 * time.Second
)

// Extend implements [queue.Queue]. No lease lasts past twelve hours from its receive. Near that
// time it shortens Delivery.Lease, and it reports the lease lost while the message is still hidden.
func (q *Queue) Extend(ctx context.Context, deliveries []*queue.Delivery) (errs []error) {
	if q.closed() {
		return slices.Repeat([]error{queue.ErrClosed}, len(deliveries))
	}
	for _, d := range deliveries {
		if left := max(receiptOf(d).hideable(), lastLease); left < d.Lease {
			d.Lease = left
		}
	}
	for batch := range slices.Chunk(deliveries, maxBatch) {
		errs = append(errs, relay.Extend(ctx, steps{q}, batch)...)
	}
	for i, d := range deliveries {
		if errs[i] == nil && receiptOf(d).hideable() < lastLease {
			q.log.Warn("a job has run for the 12 hours that SQS allows a lease; split the job", "id", d.ID)
			errs[i] = fmt.Errorf("%w: SQS ends a lease after 12 hours; split the job", queue.ErrLeaseLost)
		}
	}
	return errs
}

// Settle implements [queue.Queue]. A job that must wait in place becomes a dead letter if the
// queue's retention or redrive policy would end the wait.
func (q *Queue) Settle(ctx context.Context, settlements []queue.Settlement) []error {
	if q.closed() {
		return slices.Repeat([]error{queue.ErrClosed}, len(settlements))
	}
	return q.settle(ctx, slices.Clone(settlements))
}

// settle may change the settlements.
func (q *Queue) settle(ctx context.Context, settlements []queue.Settlement) (errs []error) {
	rescued := make([]bool, len(settlements))
	for i := range settlements {
		rescued[i] = q.rescue(&settlements[i])
	}
	for batch := range slices.Chunk(settlements, maxBatch) {
		errs = append(errs, relay.Settle(ctx, steps{q}, batch)...)
	}
	for i, err := range errs {
		if err == nil {
			q.announce(&settlements[i], rescued[i])
		}
	}
	return errs
}

// hideable is how much longer the lease can be made to last.
func (r *receipt) hideable() time.Duration {
	return max(time.Until(r.ends)-capMargin, 0).Truncate(time.Second)
}

// steps implements [relay.Service].
type steps struct{ *Queue }

func (q steps) Stays(s *queue.Settlement) bool {
	d, r := s.Delivery, receiptOf(s.Delivery)
	// A FIFO queue delays no single message, so a copy comes early and must wait in place. It does
	// so once: the next hop is a copy again, which keeps the count exact and outlives retention.
	waiting := q.fifo && r.earlierReceives() == 0 && s.History == d.History && q.keepable(d) > 0 &&
		s.Delay > 0 && !d.NotBefore.IsZero() && (time.Until(d.NotBefore)-s.Delay).Abs() < time.Minute
	return r.from == q.live && (d.InPlace || waiting)
}

func (q steps) Hide(ctx context.Context, settlements []queue.Settlement) []error {
	entries := make([]types.ChangeMessageVisibilityBatchRequestEntry, len(settlements))
	for i, s := range settlements {
		r := receiptOf(s.Delivery)
		limit := r.hideable()
		if renewal := s.Action == 0; !renewal && !s.Delivery.InPlace {
			limit = min(limit, q.keepable(s.Delivery)) // the next hop serves the rest
		}
		entries[i] = types.ChangeMessageVisibilityBatchRequestEntry{
			// At the cap, a second more keeps the message ours for the copy that may follow.
			Id: entryID(i), ReceiptHandle: r.message.ReceiptHandle, VisibilityTimeout: relay.Seconds(s.Delay, max(limit, time.Second)),
		}
	}
	return receiptOf(settlements[0].Delivery).from.hide(ctx, entries)
}

func (steps) Delete(ctx context.Context, settlements []queue.Settlement) []error {
	entries := make([]types.DeleteMessageBatchRequestEntry, len(settlements))
	for i, s := range settlements {
		entries[i] = types.DeleteMessageBatchRequestEntry{Id: entryID(i), ReceiptHandle: receiptOf(s.Delivery).message.ReceiptHandle}
	}
	return receiptOf(settlements[0].Delivery).from.remove(ctx, entries)
}

func (q steps) Copy(ctx context.Context, settlements []queue.Settlement) []error {
	errs := make([]error, len(settlements))
	for _, to := range []*store{q.live, q.dead} {
		var entries []types.SendMessageBatchRequestEntry
		var places []int
		for i := range settlements {
			if (settlements[i].Action == queue.Bury) == (to == q.dead) {
				entries, places = append(entries, q.copyOf(&settlements[i])), append(places, i)
			}
		}
		results := to.put(ctx, entries)
		if to.creatable && len(results) > 0 && missing(results[0].Err) {
			// Dead letters are encrypted with the same key as the jobs were.
			if _, err := to.create(ctx, q.settings.kmsKey); err != nil {
				results = slices.Repeat([]queue.Sent{{Err: err}}, len(entries))
			} else {
				results = to.put(ctx, entries)
			}
		}
		for j, sent := range results {
			errs[places[j]] = sent.Err
		}
	}
	return errs
}

// copyOf returns the message that takes s's place: the same under a new envelope or, if there is
// no room for that, unchanged.
func (q *Queue) copyOf(s *queue.Settlement) types.SendMessageBatchRequestEntry {
	r := receiptOf(s.Delivery)
	e, c, group := envelope.For(s), r.content, r.group()
	if r.from == q.dead {
		e = envelope.Redriven(&s.Delivery.Message)
	}
	e.Encoding = c.encoding
	c.extra = url.Values{}
	maps.Copy(c.extra, r.extra)
	c.extra.Del(groupKey)
	c.extra.Del(queueKey)

	entry := types.SendMessageBatchRequestEntry{MessageBody: &c.text, MessageAttributes: r.message.MessageAttributes}
	if s.Action == queue.Bury {
		c.extra.Set(queueKey, q.live.name)
		if s.Delivery.Group != "" {
			c.extra.Set(groupKey, group)
		}
	} else {
		entry.DelaySeconds = relay.Seconds(s.Delay, q.maxDelay())
	}
	fits := relay.Fit(&e, c.room(q.settings.messageBytes))
	if fits {
		entry.MessageAttributes = c.attributesWith(e)
	}

	if q.fifo {
		r.copyID = cmp.Or(r.copyID, rand.Text())
		entry.MessageDeduplicationId = &r.copyID
		// A dead letter leaves its group, or holding it in a walk would hide the group's others.
		if s.Delivery.Group == "" || s.Action == queue.Bury && fits {
			group = soloGroup(r.copyID)
		}
	}
	if group != "" { // on a standard queue, another program's tenant for fair queuing
		entry.MessageGroupId = &group
	}
	if trace := r.system(types.MessageSystemAttributeNameAWSTraceHeader); trace != "" {
		entry.MessageSystemAttributes = map[string]types.MessageSystemAttributeValue{
			string(types.MessageSystemAttributeNameForSendsAWSTraceHeader): {DataType: new("String"), StringValue: &trace},
		}
	}
	return entry
}
