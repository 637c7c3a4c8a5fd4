package servicebus

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/core/azure"
)

// managerThrough returns a management client for the broker, whose calls pass through wrap's transport.
func managerThrough(t *testing.T, wrap func(policy.Transporter) policy.Transporter) *admin.Client {
	options, closeIdle := azure.ClientOptions()
	t.Cleanup(closeIdle)
	options.Transport = wrap(emulatorTransport{options.Transport})
	manager, err := admin.NewClientFromConnectionString(broker(t), &admin.ClientOptions{ClientOptions: options})
	require.NoError(t, err)
	return manager
}

// subscriptionOutage fails the management calls about subscriptions until it is over.
type subscriptionOutage struct {
	policy.Transporter
	over atomic.Bool
}

func (o *subscriptionOutage) Do(request *http.Request) (*http.Response, error) {
	if !o.over.Load() && strings.Contains(strings.ToLower(request.URL.Path), "/subscriptions/") {
		return nil, errors.New("connection reset")
	}
	return o.Transporter.Do(request)
}

func TestNoJobGoesToANewTopicBeforeItsSubscriptionExists(t *testing.T) {
	t.Parallel()
	var outage subscriptionOutage
	manager := managerThrough(t, func(next policy.Transporter) policy.Transporter {
		outage.Transporter = next
		return &outage
	})
	q := create(t, Options{Subscription: "billing", Admin: manager})

	require.ErrorContains(t, trySend(t, q, text("job")), `subscription "billing"`)
	outage.over.Store(true)
	require.Equal(t, send(t, q, text("job"))[0], receive(t, q).ID)
}
