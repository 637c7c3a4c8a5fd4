package azblob_test

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/core/azure"
	"github.com/millrace/millrace/internal/testserver"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/payload/azblob"
	"github.com/millrace/millrace/queue"
)

const week = 7 * 24 * time.Hour

func (s *site) through(intercept testserver.Interceptor) *azblob.Store {
	return s.open(&azblob.Options{ServiceURL: testserver.Intercept(s.T, s.URL, intercept), Account: s.Name, Key: s.Key})
}

// editing lets edit change each reply's headers and body.
func (s *site) editing(edit func(header http.Header, body string) string) *azblob.Store {
	return s.through(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		reply := httptest.NewRecorder()
		server.ServeHTTP(reply, r)
		maps.Copy(w.Header(), reply.Header())
		w.Header().Del("Content-Length")
		body := edit(w.Header(), reply.Body.String())
		w.WriteHeader(reply.Code)
		_, _ = io.WriteString(w, body)
	})
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("x-ms-error-code", code)
	w.WriteHeader(status)
}

// followLink stores a payload, and reads it as a receiver with no credentials does.
func followLink(t *testing.T, sender *payload.Options) error {
	t.Helper()
	m := queue.Message{Body: []byte("x")}
	require.NoError(t, sender.Offload(t.Context(), &m))
	link, err := url.Parse(m.Headers["$attachment.sas.uri"])
	require.NoError(t, err)
	return (&payload.Options{LinkHosts: []string{"http://" + link.Host}}).Restore(t.Context(), &m, payload.Budget{})
}

// validity is how long a link works, as an expiration policy counts it. With no start it is for ever.
func validity(query url.Values) time.Duration {
	start, _ := time.Parse(time.RFC3339, query.Get("st"))
	expiry, _ := time.Parse(time.RFC3339, query.Get("se"))
	return expiry.Sub(start)
}

func TestLinksMeetAnExpirationPolicyOfTheirLifetime(t *testing.T) {
	for _, limit := range []time.Duration{time.Hour, week} {
		store := newSite(t).through(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.URL.Query().Has("sig") && validity(r.URL.Query()) > limit {
				refuse(w, http.StatusForbidden, "AuthorizationFailure")
				return
			}
			server.ServeHTTP(w, r)
		})
		require.NoError(t, followLink(t, &payload.Options{Store: store, Link: true, LinkLifetime: limit}))
		require.ErrorContains(t, followLink(t, &payload.Options{Store: store, Link: true, LinkLifetime: 2 * limit}), "expiration policy")
	}
}

func TestAnAccountThatLacksTheNewestAPIVersionsIsServed(t *testing.T) {
	store := newSite(t).through(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if max(r.Header.Get("x-ms-version"), r.URL.Query().Get("sv")) > "2025" {
			refuse(w, http.StatusBadRequest, "InvalidHeaderValue")
			return
		}
		server.ServeHTTP(w, r)
	})
	roundTrip(t, store)
	require.NoError(t, followLink(t, &payload.Options{Store: store, Link: true}))
}

func TestAUsersClientSignsLinksWithAStart(t *testing.T) {
	s := newSite(t)
	store := s.open(&azblob.Options{Client: s.sdk})
	require.NoError(t, followLink(t, &payload.Options{Store: store, Link: true}))
	require.Equal(t, time.Hour, validity(linkQuery(t, store, time.Hour)))
}

func linkQuery(t *testing.T, store *azblob.Store, lifetime time.Duration) url.Values {
	t.Helper()
	text, err := store.Link(t.Context(), "k", lifetime)
	require.NoError(t, err)
	link, err := url.Parse(text)
	require.NoError(t, err)
	return link.Query()
}

const delegationKey = `<UserDelegationKey><SignedOid>oid</SignedOid><SignedTid>tid</SignedTid>
	<SignedStart>2027-01-02T10:00:00Z</SignedStart><SignedExpiry>2027-01-09T10:00:00Z</SignedExpiry>
	<SignedService>b</SignedService><SignedVersion>2023-11-03</SignedVersion><Value>a2V5</Value></UserDelegationKey>`

// delegating returns a store with an Entra identity, whose requests for a delegation key go to answer.
func delegating(t *testing.T, answer func(http.ResponseWriter)) *azblob.Store {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			refuse(w, http.StatusNotFound, "BlobNotFound")
			return
		}
		answer(w)
	}))
	t.Cleanup(server.Close)
	options, closeIdle := azure.ClientOptions()
	t.Cleanup(closeIdle)
	options.InsecureAllowCredentialWithHTTP = true
	client, err := service.NewClient(server.URL, fixedToken("token"), &service.ClientOptions{ClientOptions: options})
	require.NoError(t, err)
	store, err := azblob.Open(t.Context(), "", &azblob.Options{Client: client})
	require.NoError(t, err)
	return store
}

func TestAnEntraIdentitysLinksHaveAStartAndASettledVersion(t *testing.T) {
	query := linkQuery(t, delegating(t, func(w http.ResponseWriter) { fmt.Fprint(w, delegationKey) }), time.Hour)
	require.Equal(t, time.Hour, validity(query))
	require.Equal(t, "2026-04-06", query.Get("sv"))
}

func TestARefusedDelegationKeyNamesTheRole(t *testing.T) {
	store := delegating(t, func(w http.ResponseWriter) { refuse(w, http.StatusForbidden, "AuthorizationPermissionMismatch") })
	_, err := store.Link(t.Context(), "k", time.Hour)
	require.ErrorContains(t, err, "Storage Blob Delegator")
	require.True(t, queue.IsPermanent(err))
}

func TestAnIncompleteDelegationKeyIsAPassingFault(t *testing.T) {
	for _, part := range []string{"UserDelegationKey", "SignedOid", "SignedTid", "SignedStart", "SignedExpiry", "SignedService", "SignedVersion", "Value"} {
		store := delegating(t, func(w http.ResponseWriter) {
			fmt.Fprint(w, regexp.MustCompile("(?s)<"+part+">.*</"+part+">").ReplaceAllString(delegationKey, ""))
		})
		var err error
		require.NotPanics(t, func() { _, err = store.Link(t.Context(), "k", time.Hour) }, part)
		require.ErrorIs(t, err, azure.ErrIncomplete, part)
		require.False(t, queue.IsPermanent(err))
	}
}

func keys(t *testing.T, store *azblob.Store) (keys []string) {
	t.Helper()
	for key, err := range store.State("q").Keys(t.Context(), "") {
		require.NoError(t, err)
		keys = append(keys, key)
	}
	return keys
}

func TestStateWithNoVersionIsAPassingFault(t *testing.T) {
	store := newSite(t).editing(func(header http.Header, body string) string {
		header.Del("ETag")
		return body
	})
	require.NotPanics(t, func() {
		_, err := store.State("q").Swap(t.Context(), "key", "", []byte("v"))
		require.ErrorIs(t, err, azure.ErrIncomplete)
		_, err = store.State("q").Get(t.Context(), "key")
		require.ErrorIs(t, err, azure.ErrIncomplete)
		require.False(t, queue.IsPermanent(err))
	})
}

func TestAnIncompleteListingIsAskedForAgain(t *testing.T) {
	for _, part := range []string{".*", "<Name>[^<]*</Name>"} {
		var spoiled atomic.Bool
		store := newSite(t).editing(func(_ http.Header, body string) string {
			if strings.Contains(body, "<Blob>") && !spoiled.Swap(true) {
				return regexp.MustCompile(part).ReplaceAllString(body, "")
			}
			return body
		})
		require.Empty(t, keys(t, store))
		_, err := store.State("q").Swap(t.Context(), "key", "", []byte("v"))
		require.NoError(t, err)
		require.NotPanics(t, func() { require.Equal(t, []string{"key"}, keys(t, store)) })
	}
}

// An account with a hierarchical namespace lists directories among the blobs.
func TestDirectoriesAreNoKeys(t *testing.T) {
	store := newSite(t).editing(func(_ http.Header, body string) string {
		return regexp.MustCompile(`<Blob><Name>([^/]*)(/[^/]*)/`).ReplaceAllString(body,
			`<Blob><Name>$1</Name></Blob><Blob><Name>$1$2</Name></Blob>$0`)
	})
	_, err := store.State("q").Swap(t.Context(), "key", "", []byte("v"))
	require.NoError(t, err)
	require.Equal(t, []string{"key"}, keys(t, store))
}

func TestAContainerThatMustExistIsNeverCreated(t *testing.T) {
	s := newSite(t)
	options := &azblob.Options{ConnectionString: s.connectionString, MustExist: true}
	_, err := azblob.Open(t.Context(), s.name, options)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.True(t, queue.IsPermanent(err))

	s.keyed()
	store := s.open(options)
	roundTrip(t, store)
	_, err = s.sdk.DeleteContainer(t.Context(), s.name, nil)
	require.NoError(t, err)
	require.ErrorIs(t, store.Put(t.Context(), "k", nil, payload.Metadata{}), fs.ErrNotExist)
	_, err = store.State("q").Swap(t.Context(), "key", "", []byte("v"))
	require.ErrorIs(t, err, fs.ErrNotExist)
}
