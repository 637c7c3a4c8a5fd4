package move

import (
	"context"
	"maps"
	"time"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/internal/core/unique"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/queue"
)

// parcel is a job on its way. It is packed once, however often it is sent.
type parcel struct {
	*queue.Delivery
	packed *queue.Message
}

// pack makes the second queue's copy of a job.
func (m *mover) pack(ctx context.Context, p *parcel) error {
	if p.packed != nil {
		return nil
	}
	message := p.Message
	message.DedupID, message.History, message.Headers = "", history(p.Delivery), maps.Clone(p.Headers)
	if message.Group != "" {
		message.NotBefore = time.Time{}
	}
	delete(message.Headers, unique.Header) // the key is the first queue's
	delete(message.Headers, unique.StateHeader)
	if p.Shared && (m.Payloads == nil || m.Payloads.Cleanup != payload.DeleteAlways) {
		// The second queue's consumers cannot see that others may need the payload.
		payload.Disown(&message)
	}
	if err := m.Payloads.Pack(ctx, m.to, &message); err != nil {
		return err
	}
	p.packed = &message
	return nil
}

// unpack undoes pack for a job that was refused. A payload that the job came with stays.
func (m *mover) unpack(ctx context.Context, p *parcel) {
	if p.packed != nil && !m.Payloads.Owns(&p.Message) {
		_ = m.Payloads.Delete(context.WithoutCancel(ctx), p.packed) // what stays is only litter
	}
}

// freeKeys frees the unique keys of jobs that are about to leave the first queue. One that cannot
// be freed expires by itself, so it holds no job back.
func (m *mover) freeKeys(ctx context.Context, leaving []*queue.Delivery) {
	for _, d := range leaving {
		ticket := d.Headers[unique.Header]
		if ticket == "" || ticket == unique.Window {
			continue
		}
		if m.State == nil {
			m.warnOnce.Do(func() { m.Logger.Warn("unique keys stay held until they expire; give --store to free them") })
			return
		}
		err := retry.Do(context.WithoutCancel(ctx), func(ctx context.Context) error { return unique.Free(ctx, m.State, d.Headers) })
		if err != nil {
			m.Logger.Warn("unique keys stay held until they expire", "error", err)
			return
		}
	}
}
