package azqueue

import (
	"bytes"
	"context"
	"fmt"
	"time"

	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2/queueerror"

	"github.com/millrace/millrace/internal/core/azure"
	"github.com/millrace/millrace/internal/core/relay"
	"github.com/millrace/millrace/queue"
)

// neverExpire is the time to live that keeps a message for good.
const neverExpire int32 = -1

// serviceQueue is one queue of the service: the live one or the poison one.
type serviceQueue struct {
	name   string
	client *sdk.QueueClient
	// mustExist forbids creating the queue.
	mustExist bool
}

// put adds a message and returns the service's ID for it.
func (s *serviceQueue) put(ctx context.Context, text string, delay time.Duration) (id string, err error) {
	err = s.createIfMissing(ctx, func() error {
		response, err := s.client.EnqueueMessage(ctx, text, &sdk.EnqueueMessageOptions{
			TimeToLive: new(neverExpire), VisibilityTimeout: new(relay.Seconds(delay, maxHidden)),
		})
		if len(response.Messages) > 0 {
			id = value(response.Messages[0].MessageID)
		}
		return err
	})
	return id, err
}

// createIfMissing makes an SDK call, and if the queue is missing creates it and makes the call again.
func (s *serviceQueue) createIfMissing(ctx context.Context, call func() error) error {
	err := call()
	if !missing(err) || s.mustExist {
		return s.describe(err)
	}
	if _, err = s.client.Create(ctx, nil); azure.Denied(err) {
		return queue.Permanent(fmt.Errorf(
			"the storage queue %s does not exist and the credential may not create it: check the name, or run `az storage queue create --name %[1]s`", s.name))
	}
	if err == nil || queueerror.HasCode(err, queueerror.QueueAlreadyExists) {
		err = call()
	}
	return s.describe(err)
}

// requireList makes an SDK call whose reply lists messages. The SDK reads an empty reply, or a proxy's
// page, as a list of none, which a drain or a walk would take for the end of the queue.
func requireList(ctx context.Context, call func(context.Context) error) error {
	body, err := azure.Reply(ctx, call)
	if err == nil && !bytes.Contains(body, []byte("<QueueMessagesList")) {
		return azure.ErrIncomplete
	}
	return err
}

// describe turns an SDK error into the contract's.
func (s *serviceQueue) describe(err error) error {
	switch {
	case err == nil:
		return nil
	case missing(err) && s.mustExist:
		return fmt.Errorf("storage queue %s: %w: %w", s.name, queue.ErrNoQueue, azure.Error(err))
	case staleReceipt(err):
		return fmt.Errorf("storage queue %s: %w: %w", s.name, queue.ErrLeaseLost, azure.Error(err))
	case queueerror.HasCode(err, queueerror.RequestBodyTooLarge, queueerror.MessageTooLarge):
		return fmt.Errorf("storage queue %s: %w: %w", s.name, queue.ErrTooLarge, azure.Error(err))
	}
	return fmt.Errorf("storage queue %s: %w", s.name, azure.Error(err))
}

func missing(err error) bool { return queueerror.HasCode(err, queueerror.QueueNotFound) }

// outOfScope reports that the credential is good, but does not cover the call.
func outOfScope(err error) bool {
	return queueerror.HasCode(err, queueerror.AuthorizationPermissionMismatch, queueerror.AuthorizationResourceTypeMismatch)
}

// value reads an optional field of a response.
func value[T any](field *T) (v T) {
	if field != nil {
		v = *field
	}
	return v
}
