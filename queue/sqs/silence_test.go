package sqs

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/queue"
)

// falselyEmpty is an endpoint whose first poll waits its time and finds nothing, as SQS's may.
func (f *fixture) falselyEmpty(mayCount bool) (endpoint string) {
	var polls atomic.Int32
	return f.through(func(c *call) {
		switch {
		case c.action == "ReceiveMessage" && polls.Add(1) == 1:
			time.Sleep(emptyWait)
			fmt.Fprint(c.w, "{}")
		case c.action == "GetQueueAttributes" && !mayCount:
			c.refuse(http.StatusForbidden, "AccessDenied", "")
		default:
			c.forward()
		}
	})
}

func TestFalselyEmptyPollEndsNoDrainOrWalk(t *testing.T) {
	for _, mayCount := range []bool{true, false} {
		t.Run(fmt.Sprint("drain, mayCount=", mayCount), func(t *testing.T) {
			f := parallelFixture(t, "")
			q := f.openAt(f.falselyEmpty(mayCount))
			f.put(hello, nil)
			var jobs job.Registry
			job.RegisterFunc(&jobs, "HelloWho", func(context.Context, json.RawMessage) error { return nil })
			require.NoError(t, consumer.New(q, &jobs, nil).Drain(t.Context()))
			assert.Zero(t, f.holds(f.name))
		})
		t.Run(fmt.Sprint("walk, mayCount=", mayCount), func(t *testing.T) {
			f := parallelFixture(t, "")
			q := f.open()
			f.put(hello, nil)
			f.settle(q, bury(f.receive(q)))
			f.redriveOne(f.openAt(f.falselyEmpty(mayCount)))
		})
	}
}

func TestSilenceAtTheLimitOfHiddenMessagesIsAFault(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	q := f.openAt(f.through(func(c *call) {
		if c.action != "GetQueueAttributes" {
			c.forward()
			return
		}
		fmt.Fprint(c.w, `{"Attributes":{"MessageRetentionPeriod":"60","ApproximateNumberOfMessages":"7","ApproximateNumberOfMessagesNotVisible":"120000"}}`)
	}))
	for began := time.Now(); time.Since(began) < longSilence+emptyWait; { // however often a drain tries again
		_, err := q.Receive(t.Context(), queue.Request{Max: 1, Lease: time.Minute, Wait: q.Limits().EmptyWait})
		require.ErrorContains(t, err, "7 jobs must wait")
	}
}

func TestSettingsThatWereDeniedAreReadAgain(t *testing.T) {
	f := parallelFixture(t, "")
	target := f.name + "-dlq"
	f.create(target, nil)
	f.createWithPolicy(f.name, target, "100")
	var allowed atomic.Bool
	endpoint := f.through(func(c *call) {
		if c.action == "GetQueueAttributes" && !allowed.Load() {
			c.refuse(http.StatusForbidden, "AccessDenied", "")
			return
		}
		c.forward()
	})
	worker, operator := f.openAt(endpoint), f.openAt(endpoint)
	allowed.Store(true)
	require.Eventually(t, func() bool {
		_, err := worker.Receive(t.Context(), queue.Request{Max: 1, Lease: time.Minute})
		return err == nil && worker.dead().name == target
	}, time.Minute, time.Millisecond)

	f.put(hello, nil)
	f.settle(worker, bury(f.receive(worker)))
	f.requireHolds(target, 1)
	assert.Len(t, f.dead(operator), 1)
}

func TestIncompleteRepliesAreErrors(t *testing.T) {
	f := parallelFixture(t, ".fifo")
	var reply atomic.Pointer[string]
	q := f.openAt(f.through(func(c *call) {
		if text := reply.Load(); text != nil {
			fmt.Fprint(c.w, *text)
			return
		}
		c.forward()
	}))
	f.sendGroup(q, "g", 1)
	d := f.receive(q)
	for _, text := range []string{`{"Messages":[{}]}`, `{"Messages":[{"MessageId":"m","Body":"b"}],"Successful":[{}],"Failed":[{}],"Attributes":{}}`} {
		reply.Store(&text)
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		_, receiveErr := q.Receive(ctx, queue.Request{Max: 1, Lease: time.Minute})
		_, lookUpErr := q.live.lookUp(t.Context())
		_, countErr := q.Counts(ctx)
		cancel()
		for _, err := range []error{
			receiveErr, lookUpErr, countErr, q.Send(t.Context(), []queue.Message{{Body: []byte(hello)}})[0].Err,
			q.Extend(t.Context(), []*queue.Delivery{d})[0], f.try(q, ack(d)), f.try(q, bury(d)),
		} {
			require.Error(t, err)
			assert.False(t, queue.IsPermanent(err), "%v", err)
		}
	}
}

func TestLapsedLeaseWritesNoCopyThoughSQSTakesItsReceipt(t *testing.T) {
	f := parallelFixture(t, "")
	q := f.openAt(f.through(func(c *call) {
		if c.action == "ChangeMessageVisibilityBatch" {
			fmt.Fprint(c.w, `{"Successful":[{"Id":"0"}]}`)
			return
		}
		c.forward()
	}))
	f.put(hello, nil)
	stale := f.receiveFor(q, 3*time.Second)
	f.receive(f.open())
	time.Sleep(time.Until(receiptOf(stale).hidden.Load().until)) // our clock starts at the reply
	require.ErrorIs(t, q.Extend(t.Context(), []*queue.Delivery{stale})[0], queue.ErrLeaseLost)
	require.ErrorIs(t, f.try(q, failure(stale, 0)), queue.ErrLeaseLost)
	assert.Equal(t, 1, f.holds(f.name))
}

func TestRefusedKeyNamesItsPermissions(t *testing.T) {
	for _, code := range []string{"KmsAccessDenied", "KMS.AccessDeniedException"} {
		err := (&serviceQueue{name: "jobs"}).refusal(code, "not authorized", true, nil)
		requireRefusal(t, err, "allow kms:GenerateDataKey and kms:Decrypt")
		assert.True(t, strings.HasSuffix(err.Error(), "not authorized"))
	}
}
