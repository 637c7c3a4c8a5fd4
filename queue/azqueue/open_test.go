package azqueue

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2/sas"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/testserver"
	"github.com/millrace/millrace/queue"
)

func requireRefusal(t *testing.T, err error, mentions string) {
	t.Helper()
	require.ErrorContains(t, err, mentions)
	assert.True(t, queue.IsPermanent(err), "%v", err)
	assert.NotContains(t, err.Error(), "\n")
}

func TestIllegalNamesAreRefusedBeforeAnyCall(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the service was called") }))
	defer server.Close()
	for _, name := range []string{"", "ab", "Jobs", "a_b", "a--b", "-ab", "ab-", "a/b", "jobs\n", strings.Repeat("a", 57)} {
		_, err := Open(t.Context(), name, &Options{ServiceURL: server.URL, SAS: "sig=x"})
		requireRefusal(t, err, "3 to 56 lowercase")
	}
}

func TestSecretGivenAsTheNameIsNotQuoted(t *testing.T) {
	for _, name := range []string{"AccountName=abc;AccountKey=SECRET", "jobs?sig=SECRET"} {
		_, err := Open(t.Context(), name, &Options{ServiceURL: "http://127.0.0.1:1", SAS: "sig=x"})
		requireRefusal(t, err, "3 to 56 lowercase")
		assert.NotContains(t, err.Error(), "SECRET")
	}
}

func TestWrongKeyAltersNothing(t *testing.T) {
	f := parallelFixture(t)
	options := f.options()
	options.Key = b64("not the key")
	_, err := Open(t.Context(), f.name, options)
	requireRefusal(t, err, "403")
	assert.NotContains(t, err.Error(), options.Key)
	assert.False(t, f.exists(f.live))
}

func TestOpenCreatesOnlyTheQueue(t *testing.T) {
	f := parallelFixture(t)
	q := f.open()
	assert.True(t, f.exists(f.live))
	assert.Empty(t, f.dead(q))
	counts, err := q.Counts(t.Context())
	require.NoError(t, err)
	assert.Equal(t, queue.Counts{Ready: new(0), Dead: new(0)}, counts)
	warnings, err := q.Check(t.Context())
	require.NoError(t, err)
	assert.Empty(t, warnings)
	assert.False(t, f.exists(f.poison))
}

func TestQueueThatMustExistIsNeverCreated(t *testing.T) {
	f := parallelFixture(t)
	options := f.options()
	options.MustExist = true
	_, err := Open(t.Context(), f.name, options)
	require.ErrorIs(t, err, queue.ErrNoQueue)
	require.False(t, f.exists(f.live))

	f.put(f.live, hello)
	q := f.openWith(options)
	f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Bury, Cause: queue.Cause{Class: queue.FailedJob}})
	_, err = f.live.Delete(t.Context(), nil)
	require.NoError(t, err)

	assert.ErrorIs(t, q.Send(t.Context(), []queue.Message{{Body: []byte(hello)}})[0].Err, queue.ErrNoQueue)
	_, err = q.Receive(t.Context(), queue.Request{Max: 1, Lease: time.Minute})
	assert.ErrorIs(t, err, queue.ErrNoQueue)
	_, err = q.Counts(t.Context())
	assert.ErrorIs(t, err, queue.ErrNoQueue)
	_, err = queue.Redrive(t.Context(), q, queue.DeadFilter{})
	assert.ErrorIs(t, err, queue.ErrNoQueue)
	assert.False(t, f.exists(f.live))
	assert.Equal(t, 1, f.count(f.poison))
}

func TestDeleteRemovesBothQueues(t *testing.T) {
	f := parallelFixture(t)
	q := f.open()
	f.put(f.poison, hello)
	require.NoError(t, q.Delete(t.Context()))
	assert.False(t, f.exists(f.live))
	assert.False(t, f.exists(f.poison))
	assert.NoError(t, q.Delete(t.Context()))
}

func TestOptionsWithNoAccountReadTheEnvironment(t *testing.T) {
	f := newFixture(t)
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", testserver.Azurite(t))
	f.send(f.openWith(nil), queue.Message{Body: []byte(hello)})

	assert.Equal(t, hello, string(f.receive(f.openWith(&Options{PlainText: true})).Body))
}

func TestUsersClientOutlivesTheQueue(t *testing.T) {
	f := parallelFixture(t)
	q := f.openWith(&Options{Client: f.service})
	f.send(q, queue.Message{Body: []byte(hello)})
	require.NoError(t, q.Close())
	assert.ErrorIs(t, q.Send(t.Context(), []queue.Message{{Body: []byte(hello)}})[0].Err, queue.ErrClosed)
	assert.Equal(t, 1, f.count(f.live))

	_, err := Open(t.Context(), f.name, &Options{Client: f.service, Account: "other"})
	requireRefusal(t, err, "not both")
}

func (f *fixture) key() *sdk.SharedKeyCredential {
	key, err := sdk.NewSharedKeyCredential(f.account.Name, f.account.Key)
	require.NoError(f, err)
	return key
}

func (f *fixture) queueSAS(permissions string, expiry time.Time) *Options {
	token, err := sas.QueueSignatureValues{QueueName: f.name, Permissions: permissions, ExpiryTime: expiry.UTC()}.SignWithSharedKey(f.key())
	require.NoError(f, err)
	return &Options{ConnectionString: "QueueEndpoint=" + f.account.URL + ";SharedAccessSignature=" + token.Encode()}
}

// workerSAS covers every queue's messages, and cannot create a queue.
func (f *fixture) workerSAS() *Options {
	token, err := sas.AccountSignatureValues{
		ResourceTypes: "co", Permissions: "raup", ExpiryTime: time.Now().Add(time.Hour).UTC(),
	}.SignWithSharedKey(f.key())
	require.NoError(f, err)
	return &Options{ServiceURL: f.account.URL, SAS: "?" + token.Encode()}
}

func TestProducerNeedsOnlyTheRightToSend(t *testing.T) {
	f := parallelFixture(t)
	q := f.openWith(f.queueSAS("a", time.Now().Add(time.Hour)))
	requireRefusal(t, q.Send(t.Context(), []queue.Message{{Body: []byte(hello)}})[0].Err, "does not exist")

	f.open()
	f.send(q, queue.Message{Body: []byte(hello)})
	assert.Equal(t, 1, f.count(f.live))
	_, err := q.Receive(t.Context(), queue.Request{Max: 1, Lease: time.Minute})
	requireRefusal(t, err, "AuthorizationPermissionMismatch")
	assert.NotContains(t, err.Error(), "sig=")
}

func TestExpiredSASIsRefusedAtOpen(t *testing.T) {
	f := parallelFixture(t)
	_, err := Open(t.Context(), f.name, f.queueSAS("raup", time.Now().Add(-time.Hour)))
	requireRefusal(t, err, "403")
}

func TestWorkerNeedsNoManagementRights(t *testing.T) {
	f := parallelFixture(t)
	f.put(f.live, hello, neverExpire)
	q := f.openWith(f.workerSAS())
	f.settle(q, queue.Settlement{Delivery: f.receive(q), Action: queue.Release, History: queue.History{Failures: 1}})
	bury := queue.Settlement{Delivery: f.receive(q), Action: queue.Bury, Cause: queue.Cause{Class: queue.FailedJob}}

	warnings, err := q.Check(t.Context())
	require.NoError(t, err)
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0], "-poison does not exist")
	requireRefusal(t, f.try(q, bury), "az storage queue create --name "+f.name+"-poison")
	assert.Equal(t, 1, f.count(f.live), "a refused copy keeps the original")

	_, err = f.poison.Create(t.Context(), nil)
	require.NoError(t, err)
	f.settle(q, bury)
	assert.Equal(t, []int{0, 1}, []int{f.count(f.live), f.count(f.poison)})
}

func TestCheckWarns(t *testing.T) {
	f := parallelFixture(t)
	f.put(f.live, hello)
	warnings, err := f.openWith(f.queueSAS("raup", time.Now().Add(time.Hour))).Check(t.Context())
	require.NoError(t, err)
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0], "deletes after 7 days")
	assert.Contains(t, warnings[1], "may not read "+f.name+"-poison")
}

type credentialFunc func(policy.TokenRequestOptions) (azcore.AccessToken, error)

func (f credentialFunc) GetToken(_ context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return f(options)
}

func TestEntraIdentity(t *testing.T) {
	var calls atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		assert.Equal(t, "Bearer token for https://storage.azure.com/.default", r.Header.Get("Authorization"))
		if r.Method != http.MethodPost { // as for the role Storage Queue Data Message Sender
			refuse(w, http.StatusForbidden, "AuthorizationPermissionMismatch")
			return
		}
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write([]byte(`<QueueMessagesList><QueueMessage><MessageId>m1</MessageId></QueueMessage></QueueMessagesList>`))
	}))
	defer server.Close()
	defer func(standard http.RoundTripper) { http.DefaultTransport = standard }(http.DefaultTransport)
	http.DefaultTransport = server.Client().Transport // which trusts the server's certificate

	good := credentialFunc(func(options policy.TokenRequestOptions) (azcore.AccessToken, error) {
		return azcore.AccessToken{Token: "token for " + options.Scopes[0], ExpiresOn: time.Now().Add(time.Hour)}, nil
	})
	q, err := Open(t.Context(), "jobs", &Options{ServiceURL: server.URL, Credential: good})
	require.NoError(t, err)
	defer q.Close()
	assert.Equal(t, []queue.Sent{{ID: "m1"}}, q.Send(t.Context(), []queue.Message{{Body: []byte(hello)}}))

	absent := credentialFunc(func(policy.TokenRequestOptions) (azcore.AccessToken, error) {
		return azcore.AccessToken{}, azidentity.NewCredentialUnavailableError("no identity:\n\trun az login")
	})
	_, err = Open(t.Context(), "jobs", &Options{ServiceURL: server.URL, Credential: absent})
	requireRefusal(t, err, "run az login")

	_, err = Open(t.Context(), "jobs", &Options{ServiceURL: strings.Replace(server.URL, "https", "http", 1), Credential: good})
	requireRefusal(t, err, "TLS")
	assert.EqualValues(t, 2, calls.Load())
}
