package azblob_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/core/azure"
	"github.com/millrace/millrace/internal/testserver"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/payload/azblob"
	"github.com/millrace/millrace/payload/storetest"
	"github.com/millrace/millrace/queue"
)

// site is a container's name, and the SDK's view of its account.
type site struct {
	*testing.T
	name, connectionString string
	azure.Endpoint
	sdk *service.Client
}

func newSite(t *testing.T) *site {
	s := &site{T: t, name: "test-" + strings.ToLower(rand.Text()), connectionString: testserver.Azurite(t)}
	var err error
	s.Endpoint, err = azure.Account{ConnectionString: s.connectionString}.Resolve(azure.Blob)
	require.NoError(t, err)
	transport, closeIdle := azure.ClientOptions()
	s.sdk, err = service.NewClientFromConnectionString(s.connectionString, &service.ClientOptions{ClientOptions: transport})
	require.NoError(t, err)
	t.Cleanup(func() {
		_, _ = s.sdk.DeleteContainer(context.Background(), s.name, nil)
		closeIdle()
	})
	return s
}

func (s *site) open(options *azblob.Options) *azblob.Store {
	s.Helper()
	store, err := azblob.Open(s.Context(), s.name, options)
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, store.Close()) })
	return store
}

func (s *site) keyed() *azblob.Store {
	return s.open(&azblob.Options{ConnectionString: s.connectionString})
}

func (s *site) sas(address string, err error) *azblob.Options {
	require.NoError(s, err)
	_, token, _ := strings.Cut(address, "?")
	return &azblob.Options{ServiceURL: s.URL, SAS: token}
}

func (s *site) containerSAS(permissions sas.ContainerPermissions) *azblob.Options {
	return s.sas(s.sdk.NewContainerClient(s.name).GetSASURL(permissions, time.Now().Add(time.Hour), nil))
}

func roundTrip(t *testing.T, store payload.Store) {
	t.Helper()
	options, m := &payload.Options{Store: store}, queue.Message{Body: []byte("x")}
	require.NoError(t, options.Offload(t.Context(), &m))
	restored := m
	require.NoError(t, options.Restore(t.Context(), &restored, payload.Budget{}))
	require.Equal(t, "x", string(restored.Body))
	require.NoError(t, options.Delete(t.Context(), &m))
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) payload.Store { return newSite(t).keyed() })
}

func TestLinksOnlyReadAndExpire(t *testing.T) {
	store := newSite(t).keyed()
	storetest.RunLinks(t, store)

	m := queue.Message{Body: []byte("x")}
	require.NoError(t, (&payload.Options{Store: store, Link: true}).Offload(t.Context(), &m))
	link, err := url.Parse(m.Headers["$attachment.sas.uri"])
	require.NoError(t, err)
	require.Equal(t, []string{"r", "b"}, []string{link.Query().Get("sp"), link.Query().Get("sr")})
	expiry, err := time.Parse(time.RFC3339, link.Query().Get("se"))
	require.NoError(t, err)
	require.WithinDuration(t, time.Now().Add(7*24*time.Hour), expiry, 10*time.Minute)

	m.Headers["$attachment.sas.uri"], err = store.Link(t.Context(), m.Headers["$attachment.blob"], -time.Hour)
	require.NoError(t, err)
	err = (&payload.Options{LinkHosts: []string{link.Scheme + "://" + link.Host}}).Restore(t.Context(), &m, payload.Budget{})
	require.ErrorIs(t, err, payload.ErrBad)
	require.ErrorContains(t, err, "expired")
}

func TestMetadataIsThePlugins(t *testing.T) {
	s := newSite(t)
	m := queue.Message{ID: "7", Body: []byte("x"), Expires: time.Date(2027, 1, 2, 11, 0, 0, 123456000, time.FixedZone("", 3600))}
	require.NoError(t, (&payload.Options{Store: s.keyed()}).Offload(t.Context(), &m))
	blob, err := s.sdk.NewContainerClient(s.name).NewBlobClient(m.Headers["$attachment.blob"]).GetProperties(t.Context(), nil)
	require.NoError(t, err)
	// Go's HTTP client changes the case of what it reads.
	require.Equal(t, map[string]*string{"_messageid": new("7"), "_validuntilutc": new("2027-01-02 10:00:00:123456 Z")}, blob.Metadata)
}

func TestEveryCredential(t *testing.T) {
	for name, options := range map[string]func(*site) *azblob.Options{
		"key": func(s *site) *azblob.Options {
			return &azblob.Options{ServiceURL: s.URL, Account: s.Name, Key: s.Key}
		},
		"client": func(s *site) *azblob.Options { return &azblob.Options{Client: s.sdk} },
		"environment": func(s *site) *azblob.Options {
			s.Setenv("AZURE_STORAGE_CONNECTION_STRING", s.connectionString)
			return &azblob.Options{}
		},
		"account SAS": func(s *site) *azblob.Options {
			return s.sas(s.sdk.GetSASURL(sas.AccountResourceTypes{Container: true, Object: true},
				sas.AccountPermissions{Read: true, Write: true, Create: true, Delete: true}, time.Now().Add(time.Hour), nil))
		},
		"container SAS": func(s *site) *azblob.Options {
			s.keyed()
			return s.containerSAS(sas.ContainerPermissions{Read: true, Write: true, Delete: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			roundTrip(t, s.open(options(s)))
		})
	}
}

func TestAProducerNeedsOnlyToWrite(t *testing.T) {
	s := newSite(t)
	s.keyed()
	store := s.open(s.containerSAS(sas.ContainerPermissions{Write: true}))
	require.NoError(t, store.Put(t.Context(), "k", []byte("x"), payload.Metadata{}))

	_, _, err := store.Get(t.Context(), "k")
	require.ErrorContains(t, err, "403")
	require.NotErrorIs(t, err, payload.ErrNotFound)
	_, err = store.Link(t.Context(), "k", time.Hour)
	require.ErrorContains(t, err, "cannot sign links")
}

func TestOpenSaysWhatToChange(t *testing.T) {
	s := newSite(t)
	for want, options := range map[string]*azblob.Options{
		"create it": s.containerSAS(sas.ContainerPermissions{Read: true, Write: true, Create: true}),
		"403":       {ServiceURL: s.URL, Account: s.Name, Key: "d3Jvbmc="},
		"only one":  {ConnectionString: s.connectionString, Client: s.sdk},
	} {
		_, err := azblob.Open(t.Context(), s.name, options)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "sig=")
		require.True(t, queue.IsPermanent(err))
	}
	_, err := azblob.Open(t.Context(), "Not_Legal", &azblob.Options{Client: s.sdk})
	require.ErrorContains(t, err, "container's name")
}

func TestAnOutageHidesTheSASAndPasses(t *testing.T) {
	s := newSite(t)
	var up atomic.Bool
	options := s.sas(s.sdk.GetSASURL(sas.AccountResourceTypes{Container: true, Object: true},
		sas.AccountPermissions{Read: true, Write: true, Create: true, Delete: true}, time.Now().Add(time.Hour), nil))
	options.ServiceURL = testserver.Intercept(t, s.URL, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if !up.Load() {
			panic(http.ErrAbortHandler)
		}
		server.ServeHTTP(w, r)
	})
	store := s.open(options)
	err := store.Put(t.Context(), "k", nil, payload.Metadata{})
	require.Error(t, err)
	require.False(t, queue.IsPermanent(err))
	require.NotContains(t, err.Error(), "sig=")
	up.Store(true)
	roundTrip(t, store)
}

func TestAConnectionStringIsFetchedAgainWhenRefused(t *testing.T) {
	s := newSite(t)
	var revoked atomic.Bool
	old := testserver.Intercept(t, s.URL, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if revoked.Load() {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		server.ServeHTTP(w, r)
	})
	fetches := 0
	store := s.open(&azblob.Options{ConnectionStringFunc: func(context.Context) (string, error) {
		switch fetches++; fetches {
		case 1:
			return "", errors.New("the vault is down")
		case 2:
			return strings.Replace(s.connectionString, s.URL, old, 1), nil
		}
		return s.connectionString, nil
	}})
	roundTrip(t, store)
	require.Equal(t, 2, fetches)
	revoked.Store(true)
	roundTrip(t, store)
	require.Equal(t, 3, fetches)
}

type fixedToken string

func (f fixedToken) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: string(f), ExpiresOn: time.Now().Add(time.Hour)}, nil
}

func TestAnEntraIdentitySignsLinksWithOneDelegationKey(t *testing.T) {
	var keys atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer token", r.Header.Get("Authorization"))
		switch r.Method {
		case http.MethodHead:
			assert.True(t, strings.HasPrefix(r.URL.Path, "/attachments/"))
			w.Header().Set("x-ms-error-code", "BlobNotFound")
			w.WriteHeader(http.StatusNotFound)
		case http.MethodPost:
			keys.Add(1)
			fmt.Fprint(w, `<UserDelegationKey><SignedOid>oid</SignedOid><SignedTid>tid</SignedTid>
				<SignedStart>2027-01-02T10:00:00Z</SignedStart><SignedExpiry>2027-01-09T10:00:00Z</SignedExpiry>
				<SignedService>b</SignedService><SignedVersion>2025-01-05</SignedVersion><Value>a2V5</Value></UserDelegationKey>`)
		}
	}))
	defer server.Close()
	defer func(standard http.RoundTripper) { http.DefaultTransport = standard }(http.DefaultTransport)
	http.DefaultTransport = server.Client().Transport // which trusts the server's certificate

	store, err := azblob.Open(t.Context(), "", &azblob.Options{ServiceURL: server.URL, Credential: fixedToken("token")})
	require.NoError(t, err)
	defer store.Close()
	for lifetime, want := range map[time.Duration]time.Duration{time.Hour: time.Hour, 168 * time.Hour: 168*time.Hour - 15*time.Minute} {
		text, err := store.Link(t.Context(), "k", lifetime)
		require.NoError(t, err)
		link, err := url.Parse(text)
		require.NoError(t, err)
		require.Equal(t, []string{"/attachments/k", "r", "oid"}, []string{link.Path, link.Query().Get("sp"), link.Query().Get("skoid")})
		expiry, err := time.Parse(time.RFC3339, link.Query().Get("se"))
		require.NoError(t, err)
		require.WithinDuration(t, time.Now().Add(want), expiry, 5*time.Minute)
	}
	require.EqualValues(t, 1, keys.Load())
	_, err = store.Link(t.Context(), "k", 169*time.Hour)
	require.ErrorContains(t, err, "7 days")
}
