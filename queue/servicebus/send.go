package servicebus

import (
	"context"
	"errors"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/millrace/millrace/queue"
)

// parcel is one job of a Send: as it was given, as the service takes it, and its result.
type parcel struct {
	job     *queue.Message
	message *outgoing
	*queue.Sent
}

// Send implements [queue.Queue]. On a subscription, a [queue.Message.Local] message goes to the
// retry queue, since a subscription cannot be sent to and its topic would reach the others too.
func (q *Queue) Send(ctx context.Context, messages []queue.Message) []queue.Sent {
	grouped := slices.ContainsFunc(messages, func(m queue.Message) bool { return m.Group != "" })
	if err := q.awaitSettings(ctx, grouped); err != nil {
		return slices.Repeat([]queue.Sent{{Err: err}}, len(messages))
	}
	results := make([]queue.Sent, len(messages))
	byEntity := map[*entity][]parcel{}
	for i := range messages {
		to := q.target
		if messages[i].Local {
			to, results[i].Err = q.retries, q.readable()
		}
		if results[i].Err == nil {
			byEntity[to] = append(byEntity[to], parcel{job: &messages[i], Sent: &results[i]})
		}
	}
	for to, parcels := range byEntity {
		to.sendJobs(ctx, parcels)
	}
	return results
}

// sendJobs encodes and sends the valid jobs. If the entity turns out to have sessions, it has
// refused every one of them, so they are encoded for sessions and sent again.
func (e *entity) sendJobs(ctx context.Context, parcels []parcel) {
	hadSessions := e.q.sessions.Load()
	valid := make([]parcel, 0, len(parcels))
	for _, p := range parcels {
		if p.Err = e.q.validate(p.job); p.Err == nil {
			p.message, p.ID = e.encode(p.job)
			valid = append(valid, p)
		}
	}
	e.sendAll(ctx, valid)
	if !hadSessions && slices.ContainsFunc(valid, func(p parcel) bool { return lacksSession(p.Err) }) {
		e.q.sessions.Store(true)
		e.sendJobs(ctx, parcels)
	}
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
				p.Err = err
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
			p.Err = err
		}
		return err
	})
	for _, p := range parcels {
		if p.Err != nil && (failure == nil || queue.IsPermanent(failure)) {
			failure = p.Err
		}
	}
	return failure
}

func (e *entity) send(ctx context.Context, message *outgoing) error {
	return e.sender.do(ctx, func(sender *azservicebus.Sender) error {
		return sender.SendAMQPAnnotatedMessage(ctx, message, nil)
	})
}
