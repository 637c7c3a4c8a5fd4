// Package codec is the one way from a job to a queue's message, and back: marshal, compress and
// claim check.
//
//	c := codec.For(q, options.Payloads, options.MaxJobBytes)
//	text, descriptor, err := c.Peek(&message)
package codec

import (
	"cmp"
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/core/wire"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/queue"
)

// Codec writes and reads one queue's messages. Its Pack follows Marshal, and its Unpack is Read for
// a caller that bounds its memory and binds the job itself.
type Codec struct {
	*payload.Options // nil for the defaults
	// MaxJobBytes is the size of the largest descriptor.
	MaxJobBytes int
}

// For returns the codec of q, which is a [queue.Queue] or a [queue.Admin]. A component's own payload
// options override the queue's, and a zero limit is the default.
func For(q any, own *payload.Options, maxJobBytes int) Codec {
	return Codec{payload.For(q, own), cmp.Or(maxJobBytes, wire.DefaultMaxBytes)}
}

// Marshal returns j's descriptor.
func (c Codec) Marshal(j job.Job) ([]byte, error) {
	body, err := job.Marshal(j)
	if err == nil && len(body) > c.MaxJobBytes {
		err = fmt.Errorf("%w: job %s is %d bytes, and MaxJobBytes is %d", queue.ErrTooLarge, job.Name(j), len(body), c.MaxJobBytes)
	}
	return body, err
}

// SendsAsIs reports whether Pack leaves alone every job that fits its queue.
func (c Codec) SendsAsIs() bool {
	return c.Options == nil || c.OffloadIf == nil && c.CompressIf == nil && c.Form == payload.Binary
}

// Plain is a quicker Unpack for a message that is not Packed. It takes no more memory.
func (c Codec) Plain(m *queue.Message) ([]byte, error) { return wire.Decode(m.Body, c.MaxJobBytes) }

// Read returns the descriptor in m, as text and parsed. If only the parsing fails, it still returns
// the text.
func (c Codec) Read(ctx context.Context, m *queue.Message) (text []byte, d job.Descriptor, err error) {
	if text, err = c.Unpack(ctx, m, payload.Budget{MaxBytes: c.MaxJobBytes}); err == nil {
		d, err = job.Parse(text)
	}
	return text, d, err
}

// Peek is Read that calls no store. A stored job's error is [payload.ErrUnavailable].
func (c Codec) Peek(m *queue.Message) (text []byte, d job.Descriptor, err error) {
	if c.Options != nil {
		local := *c.Options
		local.Store, local.LinkHosts, c.Options = nil, nil, &local
	}
	return c.Read(context.Background(), m)
}
