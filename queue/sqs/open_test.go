package sqs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/testserver"
	"github.com/millrace/millrace/queue"
)

func TestBadSettingsAreRefusedBeforeAnyCall(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the service was called") }))
	defer server.Close()
	for _, name := range []string{"", "a/b", "a.b", ".fifo", "a b", "é", "jobs\n", strings.Repeat("a", 81), server.URL + "/1/a.b"} {
		_, err := Open(t.Context(), name, &Options{Config: configFor(server.URL)})
		requireRefusal(t, err, "1 to 80 letters")
	}
	for mentions, spoil := range map[string]func(*Options){
		"from 2s to 20s": func(o *Options) { o.Poll = 21 * time.Second },
		"AWS_REGION":     func(o *Options) { o.Config.Region = "" },
		"no AWS credentials": func(o *Options) {
			o.Config.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
				return aws.Credentials{}, errors.New("none\nat all")
			})
		},
	} {
		options := &Options{Config: configFor(server.URL)}
		spoil(options)
		_, err := Open(t.Context(), "jobs", options)
		requireRefusal(t, err, mentions)
	}
}

func TestURLInAnotherRegionIsRefused(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }))
	defer server.Close()
	config := configFor(server.URL) // every call goes here, whatever the queue's URL says
	config.Region = "us-east-1"
	for host, region := range map[string]string{
		"sqs.eu-west-1.amazonaws.com": "eu-west-1", "us-gov-west-1.queue.amazonaws.com": "us-gov-west-1",
		"sqs.cn-north-1.amazonaws.com.cn": "cn-north-1", "sqs.eu-west-1.api.aws": "eu-west-1",
		"sqs.us-east-1.amazonaws.com": "", "my-sqs-1.example:9324": "",
	} {
		q, err := Open(t.Context(), "https://"+host+"/123456789012/jobs/?x=1", &Options{Config: config})
		if region != "" {
			requireRefusal(t, err, "set AWS_REGION to "+region)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, "https://"+host+"/123456789012/jobs-dead", q.dead().url)
		require.NoError(t, q.Close())
	}
}

func TestCheckWarnsOfADeadLetterQueueThatPassesItsLettersOn(t *testing.T) {
	f := parallelFixture(t, "")
	f.create(f.name+"-next", nil)
	f.createWithPolicy(f.deadName, f.name+"-next", "3")
	warnings, err := f.open().Check(t.Context())
	require.NoError(t, err)
	assert.Contains(t, strings.Join(warnings, "\n"), "remove the redrive policy of "+f.deadName)
}

func TestNameWithNoRoomForItsDeadLettersCreatesNothing(t *testing.T) {
	f := parallelFixture(t, "")
	name := (f.name + strings.Repeat("x", 80))[:76]
	_, err := Open(t.Context(), name, &Options{Config: configFor(f.endpoint)})
	requireRefusal(t, err, "no room for -dead")
	assert.Nil(t, f.url(name))
}

func TestRefusedCredentialIsOneLineWithoutSecrets(t *testing.T) {
	f := parallelFixture(t, "")
	endpoint := f.through(func(c *call) {
		assert.Equal(t, "GetQueueUrl", c.action)
		c.refuse(http.StatusForbidden, "InvalidSignatureException", "x-amz-security-token:SECRET\nand more")
	})
	_, err := Open(t.Context(), f.name, &Options{Config: configFor(endpoint)})
	requireRefusal(t, err, "check the AWS credentials")
	assert.NotContains(t, err.Error(), "SECRET")
}

func TestNilOptionsUseTheSDKsSettings(t *testing.T) {
	f := newFixture(t, "")
	for _, entry := range testserver.Environ() {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, value)
		}
	}
	t.Setenv("AWS_ENDPOINT_URL_SQS", f.endpoint)
	q, err := Open(t.Context(), f.name, nil)
	require.NoError(t, err)
	defer q.Close()
	assert.NotNil(t, f.url(f.name))
	assert.Equal(t, 20*time.Second, q.Limits().MaxWait)
}

func TestQueuesThatWeCreateKeepMessagesLongest(t *testing.T) {
	for _, suffix := range []string{"", ".fifo"} {
		t.Run("jobs"+suffix, func(t *testing.T) {
			f := parallelFixture(t, suffix)
			q := f.open()
			assert.Empty(t, f.dead(q))
			assert.Nil(t, f.url(f.deadName))
			f.send(q, queue.Message{Body: []byte(hello)})
			f.settle(q, bury(f.receive(q)))
			for _, name := range []string{f.name, f.deadName} {
				assert.Equal(t, "1209600", f.attributes(name)["MessageRetentionPeriod"])
			}
			warnings, err := q.Check(t.Context())
			require.NoError(t, err)
			assert.Empty(t, warnings)
		})
	}
}

func TestProducerNeedsOnlyTheRightToSend(t *testing.T) {
	f := parallelFixture(t, "")
	_, err := Open(t.Context(), f.name, &Options{Config: configFor(f.allowing("GetQueueUrl SendMessage"))})
	requireRefusal(t, err, "may not create it")

	f.create(f.name, nil)
	_, err = Open(t.Context(), f.name, &Options{Config: configFor(f.allowing("SendMessage"))})
	requireRefusal(t, err, "open the queue by its URL")
	f.send(f.openAt(f.allowing("GetQueueUrl SendMessage")), queue.Message{Body: []byte(hello)})
	byURL, err := Open(t.Context(), *f.url(f.name), &Options{Config: configFor(f.allowing("SendMessage"))})
	require.NoError(t, err)
	defer byURL.Close()
	f.send(byURL, queue.Message{Body: []byte(hello)})
	f.requireHolds(f.name, 2)
}

func TestWorkerNeedsNoManagementRights(t *testing.T) {
	f := parallelFixture(t, "")
	f.create(f.name, nil)
	f.put(hello, nil)
	q := f.openAt(f.allowing("GetQueueUrl SendMessage ReceiveMessage DeleteMessage ChangeMessageVisibility"))
	s := bury(f.receive(q))
	requireRefusal(t, f.try(q, s), f.deadName+" is missing")
	f.requireHolds(f.name, 1)

	f.create(f.deadName, nil)
	f.settle(q, s)
	f.requireHolds(f.name, 0)
	f.requireHolds(f.deadName, 1)
}

func (f *fixture) createWithPolicy(name, target, maxReceiveCount string) {
	policy := fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":%s}`, f.attributes(target)["QueueArn"], maxReceiveCount)
	attributes := map[string]string{"RedrivePolicy": policy}
	if strings.HasSuffix(name, fifoSuffix) {
		attributes["FifoQueue"] = "true"
	}
	f.create(name, attributes)
}

func TestRedrivePolicysTargetHoldsTheDeadLetters(t *testing.T) {
	f := parallelFixture(t, "")
	target := f.name + "-dlq"
	f.create(target, map[string]string{"MaximumMessageSize": "2048"})
	f.createWithPolicy(f.name, target, `"1"`)
	q := f.open()

	f.send(q, queue.Message{ID: "buried", Body: []byte(hello)})
	for failures := range 3 { // retries are copies, so the policy's count cuts no budget short
		f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Release, History: queue.History{Failures: failures + 1}})
	}
	f.settle(q, bury(f.receive(q)))
	f.send(q, queue.Message{ID: "moved", Body: []byte(hello)})
	f.receiveFor(q, time.Second)
	require.Eventually(t, func() bool {
		_, err := q.Receive(t.Context(), queue.Request{Max: 1, Lease: time.Second})
		return err == nil && f.attributes(target)["ApproximateNumberOfMessages"] == "2"
	}, time.Minute, 10*time.Millisecond)

	causes := map[string]queue.Cause{}
	for _, letter := range f.dead(q) {
		causes[letter.ID] = letter.Cause
	}
	assert.Equal(t, map[string]queue.Cause{
		"buried": bury(nil).Cause,
		"moved":  {Job: "HelloWho", Class: queue.External, Reason: externalReason},
	}, causes)
	assert.Nil(t, f.url(f.deadName))

	warnings, err := q.Check(t.Context())
	require.NoError(t, err)
	require.Len(t, warnings, 4)
	for i, mentions := range []string{f.name + " deletes messages after 96h", "maxReceiveCount", target + " deletes", "MaximumMessageSize"} {
		assert.Contains(t, warnings[i], mentions)
	}
}

func TestSharedRedriveTargetKeepsQueuesApart(t *testing.T) {
	f := parallelFixture(t, "")
	other, target := newFixture(t, ""), f.name+"-dlq"
	f.create(target, nil)
	for _, f := range []*fixture{f, other} {
		f.createWithPolicy(f.name, target, "100")
		q := f.open()
		f.send(q, queue.Message{ID: f.name, Body: []byte(hello)})
		f.settle(q, bury(f.receive(q)))
	}
	q := f.open()
	f.redriveOne(q)
	assert.Equal(t, f.name, f.receive(q).ID)
	f.requireHolds(target, 1)
}

func TestMissingQueueThatMustExistIsNotCreated(t *testing.T) {
	f := parallelFixture(t, "")
	options := &Options{Config: configFor(f.endpoint), MustExist: true}
	_, err := Open(t.Context(), f.name, options)
	require.ErrorIs(t, err, queue.ErrNoQueue)
	assert.Nil(t, f.url(f.name))

	f.create(f.name, nil)
	_, err = Open(t.Context(), *f.url(f.name)+"x", options)
	require.ErrorIs(t, err, queue.ErrNoQueue)
	q, err := Open(t.Context(), f.name, options)
	require.NoError(t, err)
	require.NoError(t, q.Close())
}

func TestDeleteRemovesTheQueueAndItsDeadLetters(t *testing.T) {
	f := parallelFixture(t, "")
	q := f.open()
	f.send(q, queue.Message{Body: []byte(hello)})
	f.settle(q, bury(f.receive(q)))
	require.NoError(t, q.Delete(t.Context()))
	assert.Nil(t, f.url(f.name))
	assert.Nil(t, f.url(f.deadName))
	require.NoError(t, q.Delete(t.Context()), "what is gone is deleted")

	target := f.name + "-dlq"
	f.create(target, nil)
	f.createWithPolicy(f.name, target, "100")
	require.NoError(t, f.open().Delete(t.Context()))
	assert.NotNil(t, f.url(target), "other queues may share a redrive target")
}
