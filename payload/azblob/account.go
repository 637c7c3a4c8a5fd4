package azblob

import (
	"context"
	"fmt"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"
	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/internal/core/azure"
)

const (
	// refreshAfter moves on to a new key while the old one still works, since links die with it.
	refreshAfter = 5 * time.Minute
	// refreshAgain paces the refreshes while they fail.
	refreshAgain = 10 * time.Second
)

// connection is a client, with the account's key if the client was made from one here.
type connection struct {
	*service.Client
	key *service.SharedKeyCredential
}

// account holds the client, which changes if the connection string rotates.
type account struct {
	transport azcore.ClientOptions
	fetch     func(context.Context) (string, error) // nil if the client is fixed

	lock      *semaphore.Weighted // held during a fetch, so waiting must heed a context
	client    *connection
	refreshAt time.Time
}

// do makes a call, and once more if it is refused and a new connection string can be had.
func (a *account) do(ctx context.Context, call func(*connection) error) error {
	client, err := a.current(ctx, nil)
	if err != nil {
		return err
	}
	if err = call(client); a.fetch == nil || !azure.Denied(err) {
		return err
	}
	if client, err = a.current(ctx, client); err != nil {
		return err
	}
	return call(client)
}

// current returns a client other than the refused one.
func (a *account) current(ctx context.Context, refused *connection) (*connection, error) {
	if a.fetch == nil {
		return a.client, nil
	}
	if err := a.lock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer a.lock.Release(1)
	usable := a.client != nil && a.client != refused
	if usable && time.Now().Before(a.refreshAt) {
		return a.client, nil
	}
	var client *connection
	text, err := a.fetch(ctx)
	if err == nil {
		client, err = connect(azure.Account{ConnectionString: text}, a.transport)
	}
	switch {
	case err == nil:
		a.client, a.refreshAt = client, time.Now().Add(refreshAfter)
	case usable:
		a.refreshAt = time.Now().Add(refreshAgain)
	default:
		return nil, fmt.Errorf("fetching the connection string: %w", err)
	}
	return a.client, nil
}
