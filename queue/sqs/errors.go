package sqs

import (
	"errors"
	"fmt"
	"strings"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/millrace/millrace/internal/core/amazon"
	"github.com/millrace/millrace/queue"
)

// settlingTime is how long a new queue may still be reported missing. SQS documents a second.
const settlingTime = 5 * time.Second

// errBadContents is the service's refusal of a character in a message.
var errBadContents = queue.Permanent(errors.New("SQS refused a character in the message"))

// describe turns the error of an SDK call into the contract's.
func (s *store) describe(err error) error {
	if err == nil {
		return nil
	}
	api, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return amazon.Unanswered("SQS queue "+s.name, err)
	}
	ours := api.ErrorFault() == smithy.FaultClient
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		ours = amazon.Refusal(response.HTTPStatusCode())
	}
	if created := s.created.Load(); created != nil && time.Since(*created) < settlingTime && missing(err) {
		ours = false
	}
	return s.refusal(api.ErrorCode(), api.ErrorMessage(), ours, err)
}

// refusal is the error for a call, or an entry of one, that the service turned down. ours reports
// that the service blames the request.
func (s *store) refusal(code, message string, ours bool, cause error) error {
	code = bareCode(code)
	switch {
	case code == "ReceiptHandleIsInvalid", code == "MessageNotInflight",
		code == "InvalidParameterValue" && (strings.Contains(message, "ReceiptHandle") || strings.Contains(message, "Total VisibilityTimeout")):
		return fmt.Errorf("SQS queue %s: %w", s.name, queue.ErrLeaseLost)
	case code == "InvalidMessageContents":
		return fmt.Errorf("SQS queue %s: %w", s.name, errBadContents)
	case code == "BatchRequestTooLong", code == "InvalidParameterValue" && strings.Contains(message, "must be shorter than"):
		return fmt.Errorf("SQS queue %s: %w: %s", s.name, queue.ErrTooLarge, amazon.FirstLine(message))
	case code == "SignatureDoesNotMatch", code == "InvalidSignatureException", code == "IncompleteSignature",
		code == "InvalidClientTokenId", code == "UnrecognizedClientException", code == "InvalidSecurity":
		// The service's own text can quote the request, session token and all.
		message = "check the AWS credentials, the region and this machine's clock"
	case amazon.Expired(code):
		message, ours = amazon.ExpiredAdvice, false
	case strings.Contains(code, "Throttl"), code == "OverLimit", code == "QueueDeletedRecently":
		ours = false
	case code == "KmsAccessDenied", code == "KMS.AccessDeniedException":
		message = "allow kms:GenerateDataKey and kms:Decrypt on the queue's key: " + message
	}
	err := amazon.Error(fmt.Sprintf("SQS queue %s: %s: %s", s.name, code, amazon.FirstLine(message)), cause)
	if ours {
		return queue.Permanent(err)
	}
	return err
}

// incomplete is the passing fault of a reply that lacks something.
func (s *store) incomplete(what string) error {
	return fmt.Errorf("SQS queue %s: the reply left out %s", s.name, what)
}

// bareCode drops the prefix that some codes keep from the service's older protocol.
func bareCode(code string) string { return strings.TrimPrefix(code, "AWS.SimpleQueueService.") }

func missing(err error) bool {
	_, ok := errors.AsType[*types.QueueDoesNotExist](err)
	return ok || hasCode(err, "NonExistentQueue")
}

// denied reports that the credentials are good, but do not allow the call.
func denied(err error) bool { return hasCode(err, "AccessDenied") }

func hasCode(err error, prefix string) bool {
	return strings.HasPrefix(bareCode(amazon.Code(err)), prefix)
}
