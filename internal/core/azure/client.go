package azure

import (
	"context"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
)

// idleConnections covers a busy worker's calls. With the SDK's ten, most calls in a burst dial.
const idleConnections = 512

// APIVersion is the version of the Storage API that we ask for. The SDKs ask for the newest, which
// accounts refuse until it has reached them, in some regions and clouds for months.
const APIVersion = "2023-11-03"

// ClientOptions returns options for an SDK client that makes one attempt at each call, and a
// function that closes its connections.
func ClientOptions() (options azcore.ClientOptions, closeIdle func()) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment}
	if standard, ok := http.DefaultTransport.(*http.Transport); ok {
		transport = standard.Clone() // with any proxy or certificates that the program has set
	}
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = idleConnections, idleConnections
	return azcore.ClientOptions{
		Transport:       &http.Client{Transport: transport},
		Retry:           policy.RetryOptions{MaxRetries: -1},
		PerCallPolicies: []policy.Policy{pinVersion{}},
	}, transport.CloseIdleConnections
}

// pinVersion puts [APIVersion] in Storage requests. Their SDKs refuse the option of that name.
type pinVersion struct{}

func (pinVersion) Do(request *policy.Request) (*http.Response, error) {
	const name = "x-ms-version" // as the SDKs write it, which is not the canonical form
	if header := map[string][]string(request.Raw().Header); header[name] != nil {
		header[name] = []string{APIVersion}
	}
	return request.Next()
}

// Reply makes one SDK call, and returns the body of its reply.
func Reply(ctx context.Context, call func(context.Context) error) ([]byte, error) {
	var response *http.Response
	if err := call(policy.WithCaptureResponse(ctx, &response)); err != nil {
		return nil, err
	}
	return runtime.Payload(response)
}
