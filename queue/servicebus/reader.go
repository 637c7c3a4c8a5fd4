package servicebus

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
)

// beyondTheEnd is the last sequence number of a partition, which has 48 bits for them.
const beyondTheEnd = 1<<48 - 1

// reader is a plain or a session receiver.
type reader interface {
	ReceiveMessages(context.Context, int, *azservicebus.ReceiveMessagesOptions) ([]*received, error)
	PeekMessages(context.Context, int, *azservicebus.PeekMessagesOptions) ([]*received, error)
}

func peek(ctx context.Context, r reader, from int64, count int) (messages []*received, err error) {
	defer survive(&err)
	messages, err = r.PeekMessages(ctx, count, &azservicebus.PeekMessagesOptions{FromSequenceNumber: &from})
	if slices.ContainsFunc(messages, func(m *received) bool { return m.SequenceNumber == nil }) {
		return nil, fmt.Errorf("%w: a message has no sequence number", errIncomplete)
	}
	return messages, err
}

// fetch waits for messages until ctx ends, which is no error.
func fetch(ctx context.Context, r reader, count int, linger time.Duration) (messages []*received, err error) {
	defer survive(&err)
	messages, err = r.ReceiveMessages(ctx, count, &azservicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: linger})
	if len(messages) > 0 || ctx.Err() != nil {
		err = nil
	} else if err == nil {
		err = errLinkLost // this is how the SDK reports a link that it could open again
	}
	return messages, err
}

// survive turns into an error the SDK's panic at a reply that lacks a part, or has one of a type
// that it does not expect.
func survive(err *error) {
	switch p := recover().(type) {
	case nil:
	case *runtime.TypeAssertionError:
		*err = fmt.Errorf("the SDK cannot read a message, as when its %s is not a string: remove it with another tool (%w)", reasonProperty, p)
	case runtime.Error:
		*err = fmt.Errorf("%w: %w", errIncomplete, p)
	default:
		panic(p)
	}
}
