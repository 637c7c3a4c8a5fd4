package sqs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/millrace/millrace/queue"
)

// highThroughput lifts a FIFO queue's limit of 300 calls a second for each action.
var highThroughput = map[string]string{"DeduplicationScope": "messageGroup", "FifoThroughputLimit": "perMessageGroupId"}

// serviceQueue is one queue of the service: the live one or the dead-letter one.
type serviceQueue struct {
	client    *sdk.Client
	name, url string
	// creatable reports that the queue was given by name, and so may be created.
	creatable bool
	// created is when we created it, if we did.
	created atomic.Pointer[time.Time]
}

func (s *serviceQueue) lookUp(ctx context.Context) (url string, err error) {
	out, err := s.client.GetQueueUrl(ctx, &sdk.GetQueueUrlInput{QueueName: &s.name})
	if denied(err) {
		return "", queue.Permanent(fmt.Errorf("allow sqs:GetQueueUrl, or open the queue by its URL: %w", s.describe(err)))
	}
	if err != nil {
		return "", s.describe(err)
	}
	return s.urlIn(out.QueueUrl)
}

// create makes the queue, with the longest retention.
func (s *serviceQueue) create(ctx context.Context, kmsKey string) (url string, err error) {
	attributes := map[string]string{"MessageRetentionPeriod": strconv.Itoa(int(maxRetention.Seconds()))}
	if strings.HasSuffix(s.name, fifoSuffix) {
		attributes["FifoQueue"] = "true"
		maps.Copy(attributes, highThroughput)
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
	return s.urlIn(out.QueueUrl)
}

// urlIn returns the URL of a reply that must have one.
func (s *serviceQueue) urlIn(reply *string) (string, error) {
	if aws.ToString(reply) == "" {
		return "", s.incomplete("the queue's URL")
	}
	return *reply, nil
}

// destroy deletes the queue, if it is there.
func (s *serviceQueue) destroy(ctx context.Context) error {
	_, err := s.client.DeleteQueue(ctx, &sdk.DeleteQueueInput{QueueUrl: &s.url})
	if missing(err) {
		return nil
	}
	return s.describe(err)
}

func nameInARN(arn string) string { return arn[strings.LastIndexByte(arn, ':')+1:] }

// atoi reads a number that the service wrote, or 0 for one that it left out.
func atoi(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}
