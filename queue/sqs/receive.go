package sqs

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/millrace/millrace/internal/envelope"
	"github.com/millrace/millrace/internal/relay"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/queue"
)

const (
	// pollSlack is how long past its wait a poll may take before it is given up as hung.
	pollSlack = 10 * time.Second
	// pollPause separates two polls of one receive.
	pollPause = 20 * time.Millisecond
)

// receipt is the state of one lease.
type receipt struct {
	relay.Progress
	content
	envelope envelope.Envelope
	message  *types.Message
	from     *store
	// sent is when the service took this message, which may be a copy. Its retention runs from then.
	sent time.Time
	// ends is when the service stops renewing the lease.
	ends time.Time
	// copyID makes a FIFO queue take a repeated copy once, and a new one always.
	copyID string
}

func receiptOf(d *queue.Delivery) *receipt { return d.Receipt.(*receipt) }

func (r *receipt) system(name types.MessageSystemAttributeName) string {
	return r.message.Attributes[string(name)]
}

// group is the service's ID for the group that the message has, or had before it died.
func (r *receipt) group() string {
	return cmp.Or(r.extra.Get(groupKey), r.system(types.MessageSystemAttributeNameMessageGroupId))
}

func (r *receipt) earlierReceives() int {
	return max(atoi(r.system(types.MessageSystemAttributeNameApproximateReceiveCount))-1, 0)
}

type polled struct {
	deliveries []*queue.Delivery
	err        error
}

// Receive implements [queue.Queue]. It waits at least a second on an empty queue, since a short
// poll can miss messages. When ctx ends it returns at once, but SQS would still give the next
// message to the abandoned poll and hide it. So the poll goes on, and hands back what it takes.
func (q *Queue) Receive(ctx context.Context, request queue.Request) ([]*queue.Delivery, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	wanted, leave := context.WithCancel(ctx)
	defer leave()
	result := make(chan polled)

	q.mu.Lock()
	if !q.closed() {
		q.polls.Go(func() {
			deliveries, err := q.await(wanted, request)
			select {
			case result <- polled{deliveries, err}:
			case <-wanted.Done():
				q.handBack(context.WithoutCancel(ctx), deliveries)
			}
		})
	}
	q.mu.Unlock()

	select {
	case p := <-result:
		return p.deliveries, p.err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-q.closing:
		return nil, queue.ErrClosed
	}
}

// await polls until there are messages or the wait is over. wanted's end cuts no poll short.
func (q *Queue) await(wanted context.Context, request queue.Request) ([]*queue.Delivery, error) {
	end := time.Now().Add(min(request.Wait, q.poll))
	for {
		wait := max(time.Until(end), time.Second)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(wanted), wait+pollSlack)
		deliveries, err := q.take(ctx, q.live, min(max(request.Max, 1), q.receiveBatch()), request.Lease, wait)
		cancel()
		// A long poll may come back empty before its time.
		if err != nil || len(deliveries) > 0 || time.Until(end) <= pollPause {
			return deliveries, err
		}
		if !retry.Sleep(wanted, pollPause) {
			return nil, wanted.Err()
		}
	}
}

// handBack releases messages that nobody is waiting for. If it fails, their leases run out.
func (q *Queue) handBack(ctx context.Context, deliveries []*queue.Delivery) {
	ctx, cancel := context.WithTimeout(ctx, pollSlack)
	defer cancel()
	settlements := make([]queue.Settlement, len(deliveries))
	for i, d := range deliveries {
		settlements[i] = queue.Settlement{Delivery: d, Action: queue.Release, Delay: max(time.Until(d.NotBefore), 0), History: d.History}
	}
	q.settle(ctx, settlements)
}

// take makes one long poll.
func (q *Queue) take(ctx context.Context, from *store, limit int, lease, wait time.Duration) ([]*queue.Delivery, error) {
	seconds := max(relay.Seconds(lease, maxHidden), 1)
	asked := time.Now()
	out, err := from.client.ReceiveMessage(ctx, &sdk.ReceiveMessageInput{
		QueueUrl: &from.url, MaxNumberOfMessages: int32(limit),
		VisibilityTimeout: seconds, WaitTimeSeconds: relay.Seconds(wait, maxPoll),
		MessageAttributeNames:       []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
	})
	if err != nil {
		return nil, from.describe(err)
	}
	deliveries := make([]*queue.Delivery, len(out.Messages))
	for i := range out.Messages {
		r := &receipt{message: &out.Messages[i], from: from, ends: asked.Add(maxHidden)}
		r.content, r.envelope = readContent(r.message)
		deliveries[i] = q.delivery(r)
		deliveries[i].Lease = time.Duration(seconds) * time.Second
	}
	return deliveries, nil
}

func (q *Queue) delivery(r *receipt) *queue.Delivery {
	r.sent = time.Now()
	if ms, err := strconv.ParseInt(r.system(types.MessageSystemAttributeNameSentTimestamp), 10, 64); err == nil {
		r.sent = time.UnixMilli(ms)
	}
	d := &queue.Delivery{Message: queue.Message{ID: aws.ToString(r.message.MessageId), Enqueued: r.sent}, Receipt: r}
	d.Body, d.Headers, d.Shared = r.open()
	d.Shared = d.Shared || q.shared
	relay.Open(&d.Message, &r.envelope)
	if q.fifo {
		d.Group = groupKeyOf(r.group())
	}

	d.InPlace = d.Group != "" || !relay.HasRoom(&d.Message, r.room(q.settings.messageBytes)-len("&enc=")-len(r.encoding))
	switch earlier := r.earlierReceives(); {
	case d.InPlace:
		d.Uncounted = earlier
	case q.fifo && !d.NotBefore.IsZero():
		d.LostLeases += max(earlier-1, 0) // the first served the delay; see Stays
	default:
		d.LostLeases += earlier
	}
	return d
}
