package azblob

import (
	"context"
	"errors"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"

	"github.com/millrace/millrace/internal/core/azure"
	"github.com/millrace/millrace/queue"
)

// Options names the storage account in one of four ways: ConnectionString; ConnectionStringFunc;
// Account or ServiceURL with one of Key, SAS and Credential; or Client. With none,
// the environment names it:
// AZURE_STORAGE_CONNECTION_STRING, or else AZURE_STORAGE_ACCOUNT with AZURE_STORAGE_KEY,
// AZURE_STORAGE_SAS_TOKEN or, failing both, the default Entra identity.
// AZURE_STORAGE_SERVICE_ENDPOINT gives that account another address, as in a national cloud.
type Options struct {
	// ConnectionString holds a key or a SAS, or is UseDevelopmentStorage=true.
	ConnectionString string
	// ConnectionStringFunc fetches one that may rotate. It is called at first use, whenever the
	// service refuses the last one, and when that is five minutes old.
	ConnectionStringFunc func(ctx context.Context) (string, error)

	// Account is the storage account's name.
	Account string
	// ServiceURL is the blob service's address, if it is not https://ACCOUNT.blob.core.windows.net.
	ServiceURL string
	// Key is an access key of the account.
	Key string
	// SAS is a shared access signature for the account, or for a container that exists. It cannot
	// sign links.
	SAS string
	// Credential is an Entra identity.
	Credential azcore.TokenCredential

	// Client is the user's own client, which keeps its retry policy and stays open.
	Client *service.Client

	// MustExist keeps the store from creating the container, at Open or later. A missing one is
	// then an error that wraps [io/fs.ErrNotExist].
	MustExist bool
}

// client returns the client that the options fix, or nil if they leave it to ConnectionStringFunc.
func (o *Options) client(transport azcore.ClientOptions) (_ *connection, err error) {
	account := azure.Account{
		ConnectionString: o.ConnectionString, Name: o.Account, URL: o.ServiceURL,
		Key: o.Key, SAS: o.SAS, Credential: o.Credential,
	}
	named, fetched := account != azure.Account{}, o.ConnectionStringFunc != nil
	switch {
	case named && fetched, o.Client != nil && (named || fetched):
		return nil, queue.Permanent(errors.New("give only one of an account, a connection string function and a client"))
	case o.Client != nil:
		return &connection{Client: o.Client}, nil
	case fetched:
		return nil, nil
	case !named:
		if account, err = azure.FromEnv(azure.Blob); err != nil {
			return nil, err
		}
	}
	return connect(account, transport)
}

func connect(account azure.Account, transport azcore.ClientOptions) (*connection, error) {
	endpoint, err := account.Resolve(azure.Blob)
	if err != nil {
		return nil, err
	}
	c, options := &connection{}, &service.ClientOptions{ClientOptions: transport}
	switch {
	case endpoint.Credential != nil:
		c.Client, err = service.NewClient(endpoint.URL, endpoint.Credential, options)
	case endpoint.Key != "":
		if c.key, err = service.NewSharedKeyCredential(endpoint.Name, endpoint.Key); err == nil {
			c.Client, err = service.NewClientWithSharedKeyCredential(endpoint.URL, c.key, options)
		}
	default:
		c.Client, err = service.NewClientWithNoCredential(endpoint.URL, options)
	}
	return c, queue.Permanent(azure.Error(err))
}
