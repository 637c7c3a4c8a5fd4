package servicebus

import (
	"context"
	"errors"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/millrace/millrace/queue"
)

// parcel is a message on its way, and the place for its result.
type parcel struct {
	message *outgoing
	err     *error
}

// Send implements [queue.Queue].
func (q *Queue) Send(ctx context.Context, messages []queue.Message) []queue.Sent {
	grouped := slices.ContainsFunc(messages, func(m queue.Message) bool { return m.Group != "" })
	if err := q.awaitSettings(ctx, grouped); err != nil {
		return slices.Repeat([]queue.Sent{{Err: err}}, len(messages))
	}
	hadSessions := q.sessions.Load()
	results := make([]queue.Sent, len(messages))
	parcels := make([]parcel, 0, len(messages))
	for i := range messages {
		result := &results[i]
		if result.Err = q.validate(&messages[i]); result.Err == nil {
			p := parcel{err: &result.Err}
			p.message, result.ID = q.encode(&messages[i])
			parcels = append(parcels, p)
		}
	}
	q.target.sendAll(ctx, parcels)
	// A queue with sessions has refused every one of them, so none is sent twice.
	if !hadSessions && slices.ContainsFunc(results, func(s queue.Sent) bool { return lacksSession(s.Err) }) {
		q.sessions.Store(true)
		return q.Send(ctx, messages)
	}
	return results
}

// sendAll sends one batch after another, so that groups keep their order.
func (e *entity) sendAll(ctx context.Context, parcels []parcel) {
	for len(parcels) > 0 {
		if len(parcels) == 1 || e.unbatched.Load() {
			_ = e.sendSingly(ctx, parcels) // each parcel has its result
			return
		}
		n, err := e.sendBatch(ctx, parcels)
		switch {
		case n > 0 && (errors.Is(err, errRefused) || errors.Is(err, queue.ErrTooLarge)):
			// A batch has one outcome. Find out whether a message is at fault, or batching is.
			failure := e.sendSingly(ctx, parcels[:n])
			if failure == nil && errors.Is(err, errRefused) {
				e.unbatched.Store(true)
			}
			if err = nil; !queue.IsPermanent(failure) {
				err = failure
			}
		case err != nil:
			n = 0
		}
		parcels = parcels[n:]
		if err != nil {
			for _, p := range parcels {
				*p.err = err
			}
			return
		}
	}
}

// sendBatch sends as many parcels as fit in one transfer, and returns how many that was.
func (e *entity) sendBatch(ctx context.Context, parcels []parcel) (n int, err error) {
	err = e.sender.do(ctx, func(sender *azservicebus.Sender) error {
		batch, err := sender.NewMessageBatch(ctx, nil)
		if err != nil {
			return err
		}
		for n < len(parcels) && batch.AddAMQPAnnotatedMessage(parcels[n].message, nil) == nil {
			n++
		}
		if n > 1 {
			return sender.SendMessageBatch(ctx, batch, nil)
		}
		// A message may be larger than any batch.
		n = 1
		return sender.SendAMQPAnnotatedMessage(ctx, parcels[0].message, nil)
	})
	return n, err
}

// sendSingly sends each parcel by itself: those of a group in order, and the rest all at once.
// It returns a failure in passing if there was one, and otherwise any refusal.
func (e *entity) sendSingly(ctx context.Context, parcels []parcel) (failure error) {
	var lanes [][]parcel
	laneOf := map[string]int{}
	for _, p := range parcels {
		group := value(p.message.Properties.GroupID)
		if i, ok := laneOf[group]; ok && group != "" {
			lanes[i] = append(lanes[i], p)
		} else {
			laneOf[group], lanes = len(lanes), append(lanes, []parcel{p})
		}
	}
	each(len(lanes), func(i int) (err error) {
		for _, p := range lanes[i] {
			// What follows a message that will be tried again must not overtake it.
			if err == nil || queue.IsPermanent(err) {
				err = e.send(ctx, p.message)
			}
			*p.err = err
		}
		return err
	})
	for _, p := range parcels {
		if *p.err != nil && (failure == nil || queue.IsPermanent(failure)) {
			failure = *p.err
		}
	}
	return failure
}

func (e *entity) send(ctx context.Context, message *outgoing) error {
	return e.sender.do(ctx, func(sender *azservicebus.Sender) error {
		return sender.SendAMQPAnnotatedMessage(ctx, message, nil)
	})
}
