package sqs

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/millrace/millrace/queue"
)

// put sends entries in order, in as few calls as the limits on count and bytes allow.
func (s *store) put(ctx context.Context, entries []types.SendMessageBatchRequestEntry) []queue.Sent {
	results := make([]queue.Sent, 0, len(entries))
	for len(entries) > 0 {
		count, size := 0, 0
		for count < min(len(entries), maxBatch) {
			if size += messageBytes(*entries[count].MessageBody, entries[count].MessageAttributes); size > maxBytes && count > 0 {
				break
			}
			entries[count].Id = entryID(count)
			count++
		}

		out, err := s.sendBatch(ctx, entries[:count])
		ids := map[string]string{}
		var r reply
		if err == nil {
			r.failed = out.Failed
			for _, sent := range out.Successful {
				r.succeeded, ids[aws.ToString(sent.Id)] = append(r.succeeded, sent.Id), aws.ToString(sent.MessageId)
			}
		}
		for i, err := range s.entryErrors(count, r, err) {
			results = append(results, queue.Sent{ID: ids[*entryID(i)], Err: err})
		}
		entries = entries[count:]
	}
	return results
}

// sendBatch outlives the SDK's check of the checksums, which panics on an entry that lacks an ID.
func (s *store) sendBatch(ctx context.Context, entries []types.SendMessageBatchRequestEntry) (_ *sdk.SendMessageBatchOutput, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the reply could not be read: %v", value)
		}
	}()
	return s.client.SendMessageBatch(ctx, &sdk.SendMessageBatchInput{QueueUrl: &s.url, Entries: entries})
}

// hide takes at most one batch.
func (s *store) hide(ctx context.Context, entries []types.ChangeMessageVisibilityBatchRequestEntry) []error {
	out, err := s.client.ChangeMessageVisibilityBatch(ctx, &sdk.ChangeMessageVisibilityBatchInput{QueueUrl: &s.url, Entries: entries})
	var r reply
	if err == nil {
		r.failed = out.Failed
		for _, entry := range out.Successful {
			r.succeeded = append(r.succeeded, entry.Id)
		}
	}
	return s.entryErrors(len(entries), r, err)
}

// remove takes at most one batch.
func (s *store) remove(ctx context.Context, entries []types.DeleteMessageBatchRequestEntry) []error {
	out, err := s.client.DeleteMessageBatch(ctx, &sdk.DeleteMessageBatchInput{QueueUrl: &s.url, Entries: entries})
	var r reply
	if err == nil {
		r.failed = out.Failed
		for _, entry := range out.Successful {
			r.succeeded = append(r.succeeded, entry.Id)
		}
	}
	return s.entryErrors(len(entries), r, err)
}

// reply is the service's answer to a batch, which has status 200 however many entries failed.
type reply struct {
	succeeded []*string
	failed    []types.BatchResultErrorEntry
}

func entryID(index int) *string { return new(strconv.Itoa(index)) }

// entryErrors returns one error for each entry. Only one that the reply confirms has succeeded.
func (s *store) entryErrors(count int, r reply, callErr error) []error {
	if callErr != nil {
		return slices.Repeat([]error{s.describe(callErr)}, count)
	}
	answers := make(map[string]error, count)
	for _, id := range r.succeeded {
		answers[aws.ToString(id)] = nil
	}
	for _, f := range r.failed {
		answers[aws.ToString(f.Id)] = s.refusal(aws.ToString(f.Code), aws.ToString(f.Message), f.SenderFault, nil)
	}
	errs := make([]error, count)
	for i := range errs {
		var answered bool
		if errs[i], answered = answers[*entryID(i)]; !answered {
			errs[i] = s.incomplete("an entry of the batch")
		}
	}
	return errs
}
