package azure

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/queue"
)

func TestResolve(t *testing.T) {
	keyed := Endpoint{URL: "https://acme.queue.core.windows.net", Name: "acme", Key: "a2V5"}
	for account, want := range map[Account]Endpoint{
		{Name: "acme", Key: "a2V5"}:                                                             keyed,
		{ConnectionString: "AccountName=acme;AccountKey=a2V5"}:                                  keyed,
		{ConnectionString: "\"accountname = acme;\n ACCOUNTKEY=a2V5;\"\r\n"}:                    keyed,
		{ConnectionString: "AccountName=acme;AccountKey=a2V5;EndpointSuffix=example.test"}:      {URL: "https://acme.queue.example.test", Name: "acme", Key: "a2V5"},
		{ConnectionString: "UseDevelopmentStorage=true"}:                                        {URL: "http://127.0.0.1:10001/devstoreaccount1", Name: emulatorAccount, Key: emulatorKey},
		{ConnectionString: "QueueEndpoint=https://q.test/;SharedAccessSignature=sv=1&sig=a%3D"}: {URL: "https://q.test/?sv=1&sig=a%3D"},
		{Name: "acme", SAS: "?sig=a"}:                                                           {URL: "https://acme.queue.core.windows.net?sig=a", Name: "acme"},
		{URL: "https://q.test/?sig=a"}:                                                          {URL: "https://q.test/?sig=a"},
	} {
		got, err := account.Resolve(Queue)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	got, err := Account{ConnectionString: "UseDevelopmentStorage=true;DevelopmentStorageProxyUri=http://azurite"}.Resolve(Blob)
	require.NoError(t, err)
	assert.Equal(t, "http://azurite:10000/devstoreaccount1", got.URL)
}

func TestResolveNamesTheCauseAndNoValue(t *testing.T) {
	for account, mentions := range map[Account]string{
		{}:                           "no storage account",
		{ConnectionString: "SECRET"}: "Name=value",
		{ConnectionString: "BlobEndpoint=https://b.test;SharedAccessSignature=sig=SECRET"}: "QueueEndpoint",
		{ConnectionString: "AccountName=acme", Key: "SECRET"}:                              "not both",
		{Name: "SECRET=="}:                       "3 to 24",
		{Name: "acme"}:                           "no credential",
		{Name: "acme", Key: "SECRET!"}:           "not base64",
		{Name: "acme", SAS: "sv=SECRET"}:         "no sig",
		{URL: "q.test/?sig=SECRET"}:              "https://",
		{URL: "https://q.test", Key: "SECRET=="}: "name too",
	} {
		_, err := account.Resolve(Queue)
		require.ErrorContains(t, err, mentions)
		assert.NotContains(t, err.Error(), "SECRET")
		assert.True(t, queue.IsPermanent(err))
	}
}

func TestFromEnv(t *testing.T) {
	set := func(name, value string) { t.Setenv("AZURE_STORAGE_"+name, value) }
	for _, name := range []string{"CONNECTION_STRING", "ACCOUNT", "SERVICE_ENDPOINT", "KEY", "SAS_TOKEN"} {
		set(name, "")
	}
	_, err := FromEnv(Queue)
	require.ErrorContains(t, err, "set AZURE_STORAGE_CONNECTION_STRING")

	set("ACCOUNT", "acme\r\n")
	for _, step := range []struct {
		name string
		want Account
	}{
		{"SAS_TOKEN", Account{Name: "acme", SAS: "x"}},
		{"KEY", Account{Name: "acme", Key: "x"}},
		{"CONNECTION_STRING", Account{ConnectionString: "x"}},
	} {
		set(step.name, "x")
		got, err := FromEnv(Queue)
		require.NoError(t, err)
		assert.Equal(t, step.want, got)
	}
}

func TestOneEndpointInTheEnvironmentServesQueuesAndBlobs(t *testing.T) {
	for name, value := range map[string]string{"CONNECTION_STRING": "", "ACCOUNT": "acme", "KEY": "a2V5"} {
		t.Setenv("AZURE_STORAGE_"+name, value)
	}
	for _, c := range []struct{ set, queue, blob string }{
		{"https://acme.blob.core.usgovcloudapi.net/", "https://acme.queue.core.usgovcloudapi.net/", "https://acme.blob.core.usgovcloudapi.net/"},
		{"https://blob.queue.core.chinacloudapi.cn", "https://blob.queue.core.chinacloudapi.cn", "https://blob.blob.core.chinacloudapi.cn"},
		{"https://acme.z12.blob.storage.azure.net", "https://acme.z12.queue.storage.azure.net", "https://acme.z12.blob.storage.azure.net"},
		{"http://127.0.0.1:1/a.blob.b", "http://127.0.0.1:1/a.blob.b", "http://127.0.0.1:1/a.blob.b"},
	} {
		t.Setenv("AZURE_STORAGE_SERVICE_ENDPOINT", c.set)
		for service, want := range map[Service]string{Queue: c.queue, Blob: c.blob} {
			account, err := FromEnv(service)
			require.NoError(t, err)
			endpoint, err := account.Resolve(service)
			require.NoError(t, err)
			assert.Equal(t, want, endpoint.URL)
		}
	}
}

func TestAuthorityFollowsTheEndpointUnlessItIsSet(t *testing.T) {
	t.Setenv("AZURE_AUTHORITY_HOST", "")
	for address, want := range map[string]string{
		"https://acme.queue.core.usgovcloudapi.net:443/": "https://login.microsoftonline.us/",
		"ACME.servicebus.chinacloudapi.cn":               "https://login.chinacloudapi.cn/",
		"https://acme.blob.core.windows.net":             "",
		"https://acme.usgovcloudapi.net.example.test":    "",
		"": "",
	} {
		assert.Equal(t, want, cloudOf(address).ActiveDirectoryAuthorityHost, address)
	}
	t.Setenv("AZURE_AUTHORITY_HOST", "https://login.example.test")
	assert.Zero(t, cloudOf("https://acme.queue.core.usgovcloudapi.net"))
}

func answer(status int, code string) error {
	return runtime.NewResponseErrorWithErrorCode(&http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader("sig\nSECRET"))}, code)
}

func TestErrorIsOneLineWithoutSecrets(t *testing.T) {
	dial := func(err error) error { return &url.Error{Op: "Get", URL: "https://q.test/jobs?sig=SECRET", Err: err} }
	for _, c := range []struct {
		err       error
		mentions  string
		permanent bool
	}{
		{answer(403, "AuthenticationFailed"), "name and key", true},
		{answer(404, "QueueNotFound"), "404 QueueNotFound", true},
		{answer(409, "QueueBeingDeleted"), "QueueBeingDeleted", false},
		{answer(429, ""), "Too Many Requests", false},
		{answer(503, "ServerBusy"), "ServerBusy", false},
		{dial(errors.New("connection\nreset")), `"https://q.test/jobs": connection reset`, false},
		{azidentity.NewCredentialUnavailableError("DefaultAzureCredential: failed\n\tto acquire a token"), "az login", true},
		{dial(context.DeadlineExceeded), "deadline", false},
		{dial(&net.DNSError{Name: "q.test", IsNotFound: true}), "account's name", false},
	} {
		err := Error(c.err)
		require.ErrorContains(t, err, c.mentions)
		assert.ErrorIs(t, err, c.err)
		assert.NotRegexp(t, "SECRET|\n", err.Error())
		assert.Equal(t, c.permanent, queue.IsPermanent(err), c.mentions)
	}
	assert.NoError(t, Error(nil))
}
