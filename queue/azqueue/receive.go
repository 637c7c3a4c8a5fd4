package azqueue

import (
	"cmp"
	"context"
	"slices"
	"time"

	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/millrace/millrace/internal/core/azure"
	"github.com/millrace/millrace/internal/core/relay"
	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// receipt is the state of one lease.
type receipt struct {
	relay.Progress
	content
	from *serviceQueue
	id   string
	pop  popReceipt
	// text is the message as received. An update overwrites it, so each sends it back.
	text string
	// inserted is when the service took this message, which may be a copy.
	inserted time.Time
	// expiresAt, unless zero, is when by our clock the service deletes the message.
	expiresAt time.Time
	// deleting reports that a delete got no answer, so a message that is then missing counts as deleted.
	deleting bool
}

func receiptOf(d *queue.Delivery) *receipt { return d.Receipt.(*receipt) }

// Receive implements [queue.Queue]. The service cannot wait, so it returns at once.
func (q *Queue) Receive(ctx context.Context, request queue.Request) (deliveries []*queue.Delivery, err error) {
	if q.closed() {
		return nil, queue.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	lingering, cancel := retry.Linger(ctx, relay.Linger)
	defer cancel()
	err = q.live.createIfMissing(lingering, func() (err error) {
		deliveries, err = q.live.dequeue(lingering, request.Max, request.Lease)
		return err
	})
	if len(deliveries) == 0 && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return deliveries, err
}

// dequeue makes one receive. It returns the SDK's error as it is, for its caller to describe.
func (s *serviceQueue) dequeue(ctx context.Context, limit int, lease time.Duration) ([]*queue.Delivery, error) {
	seconds := max(relay.Seconds(lease, maxHidden), 1)
	asked := time.Now()
	var response sdk.DequeueMessagesResponse
	err := requireList(ctx, func(ctx context.Context) (err error) {
		response, err = s.client.DequeueMessages(ctx, &sdk.DequeueMessagesOptions{
			NumberOfMessages: new(int32(min(max(limit, 1), maxReceive))), VisibilityTimeout: &seconds,
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	// Deleting a message with no ID would clear the queue, and renewing one with no text would erase it.
	if slices.ContainsFunc(response.Messages, func(m *sdk.DequeuedMessage) bool {
		return value(m.MessageID) == "" || value(m.PopReceipt) == "" || m.MessageText == nil
	}) {
		return nil, azure.ErrIncomplete
	}
	deliveries := make([]*queue.Delivery, len(response.Messages))
	for i, m := range response.Messages {
		r := &receipt{from: s, id: *m.MessageID, pop: popReceipt{current: *m.PopReceipt}, text: *m.MessageText, inserted: value(m.InsertionTime)}
		r.content = parseText(r.text)
		d := &queue.Delivery{
			Message: r.message(r.id, r.inserted), Lease: time.Duration(seconds) * time.Second, Receipt: r,
		}
		if expiry := value(m.ExpirationTime); expires(expiry) {
			r.expiresAt = asked.Add(expiry.Sub(*cmp.Or(response.Date, &asked)))
			// A lifetime that another program chose is kept through retries; the default is not.
			if d.Expires.IsZero() && !hasDefaultLifetime(r.inserted, expiry) {
				d.Expires = r.expiresAt
			}
		}
		d.InPlace = !relay.HasRoom(&d.Message, r.room())
		if earlier := int(max(value(m.DequeueCount)-1, 0)); r.envelope == nil || d.InPlace {
			d.Uncounted = earlier
		} else {
			d.LostLeases += earlier
		}
		deliveries[i] = d
	}
	return deliveries, nil
}

func (c *content) message(serviceID string, inserted time.Time) queue.Message {
	m := queue.Message{ID: serviceID, Body: c.body, Headers: c.headers, Enqueued: inserted}
	if c.envelope != nil {
		relay.Open(&m, c.envelope)
	}
	return m
}

// expires reports whether an expiry time is real. The service writes "never" as the year 9999.
func expires(expiry time.Time) bool { return !expiry.IsZero() && expiry.Year() < 9999 }

func hasDefaultLifetime(inserted, expiry time.Time) bool {
	return expires(expiry) && (expiry.Sub(inserted)-defaultLifetime).Abs() <= time.Second
}
