package sqs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/millrace/millrace/queue"
)

// store is one queue of the service.
type store struct {
	client    *sdk.Client
	name, url string
	// creatable reports that a send may create the queue.
	creatable bool
	// created is when we created it, if we did.
	created atomic.Pointer[time.Time]
}

// settings is what we use of a queue's attributes.
type settings struct {
	// known is false if they could not be read; then messageBytes and retention are the defaults.
	known                   bool
	messageBytes            int
	retention, delay        time.Duration
	kmsKey                  string
	redriveTarget           string
	maxReceives             int
	ready, delayed, running int
}

func (s *store) lookUp(ctx context.Context) (url string, err error) {
	out, err := s.client.GetQueueUrl(ctx, &sdk.GetQueueUrlInput{QueueName: &s.name})
	if denied(err) {
		return "", queue.Permanent(fmt.Errorf("allow sqs:GetQueueUrl, or open the queue by its URL: %w", s.describe(err)))
	}
	if err != nil {
		return "", s.describe(err)
	}
	return aws.ToString(out.QueueUrl), nil
}

// create makes the queue, with the longest retention.
func (s *store) create(ctx context.Context, kmsKey string) (url string, err error) {
	attributes := map[string]string{"MessageRetentionPeriod": strconv.Itoa(int(maxRetention.Seconds()))}
	if strings.HasSuffix(s.name, fifoSuffix) {
		attributes["FifoQueue"] = "true"
	}
	if kmsKey != "" {
		attributes["KmsMasterKeyId"] = kmsKey
	}
	out, err := s.client.CreateQueue(ctx, &sdk.CreateQueueInput{QueueName: &s.name, Attributes: attributes})
	if _, raced := errors.AsType[*types.QueueNameExists](err); raced {
		return s.lookUp(ctx)
	}
	if denied(err) {
		return "", queue.Permanent(fmt.Errorf(
			"the SQS queue %s is missing or hidden from these credentials, which may not create it: check the name and region, or create it", s.name))
	}
	if err != nil {
		return "", s.describe(err)
	}
	s.created.Store(new(time.Now()))
	return aws.ToString(out.QueueUrl), nil
}

// destroy deletes the queue, if it is there.
func (s *store) destroy(ctx context.Context) error {
	_, err := s.client.DeleteQueue(ctx, &sdk.DeleteQueueInput{QueueUrl: &s.url})
	if missing(err) {
		return nil
	}
	return s.describe(err)
}

func (s *store) settings(ctx context.Context) (settings, error) {
	result := settings{messageBytes: maxBytes, retention: defaultRetention}
	out, err := s.client.GetQueueAttributes(ctx, &sdk.GetQueueAttributesInput{
		QueueUrl: &s.url, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll},
	})
	if err != nil {
		return result, s.describe(err)
	}
	number := func(name string) int { return atoi(out.Attributes[name]) }
	result.known, result.kmsKey = true, out.Attributes["KmsMasterKeyId"]
	if size := number("MaximumMessageSize"); size > 0 {
		result.messageBytes = min(size, maxBytes)
	}
	if seconds := number("MessageRetentionPeriod"); seconds > 0 {
		result.retention = time.Duration(seconds) * time.Second
	}
	result.delay = time.Duration(number("DelaySeconds")) * time.Second
	result.ready = number("ApproximateNumberOfMessages")
	result.delayed = number("ApproximateNumberOfMessagesDelayed")
	result.running = number("ApproximateNumberOfMessagesNotVisible")

	if text := out.Attributes["RedrivePolicy"]; text != "" {
		var policy struct {
			DeadLetterTargetArn string
			MaxReceiveCount     json.Number // written both with and without quotes
		}
		if err := json.Unmarshal([]byte(text), &policy); err != nil {
			return result, queue.Permanent(fmt.Errorf("SQS queue %s: correct its redrive policy: %w", s.name, err))
		}
		result.redriveTarget, result.maxReceives = nameInARN(policy.DeadLetterTargetArn), atoi(policy.MaxReceiveCount.String())
	}
	return result, nil
}

func nameInARN(arn string) string { return arn[strings.LastIndexByte(arn, ':')+1:] }

// atoi reads a number that the service wrote, or 0 for one that it left out.
func atoi(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}
