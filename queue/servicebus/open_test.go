package servicebus

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/testserver"
	"github.com/millrace/millrace/queue"
)

// nowhere is for options that must be refused before anything is dialled.
const nowhere = "Endpoint=sb://nowhere.invalid;SharedAccessKeyName=k;SharedAccessKey=top-secret"

type token string

func (t token) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	if t == "" {
		return azcore.AccessToken{}, queue.Permanent(errors.New("nobody is signed in"))
	}
	return azcore.AccessToken{Token: string(t), ExpiresOn: time.Now().Add(time.Hour)}, nil
}

func TestOpenRefusesBadOptions(t *testing.T) {
	prefix := func(p string) Hierarchy { return func(string, Kind) string { return p } }
	for _, c := range []struct {
		name     string
		options  Options
		mentions string
	}{
		{"", Options{}, "not a legal"},
		{"has space", Options{}, "not a legal"},
		{"ends/", Options{}, "not a legal"},
		{"jobs/$DeadLetterQueue", Options{}, "not a legal"},
		{"a//b", Options{}, "each part"},
		{"a/../b", Options{}, "each part"},
		{strings.Repeat("a", 261), Options{}, "1 to 260"},
		{"events/Subscriptions/a", Options{}, "subscription's path"},
		{"events", Options{Subscription: "a/b"}, "subscription name"},
		{"events", Options{Subscription: strings.Repeat("a", 51)}, "1 to 50"},
		{strings.Repeat("a", 260), Options{Subscription: "a"}, "RetryQueue"},
		{"jobs", Options{RetryQueue: "retries"}, "only a subscription"},
		{"jobs", Options{Composition: prefix("production")}, "end in a slash"},
		{"jobs", Options{Entity: Entity{LockDuration: 6 * time.Minute}}, "5 minutes"},
		{"jobs", Options{Entity: Entity{DuplicateWindow: time.Second}}, "20 seconds"},
		{"jobs", Options{Entity: Entity{TTL: -1}}, "negative"},
		{"jobs", Options{Namespace: "also", Credential: token("t")}, "only one"},
		{"jobs", Options{ConnectionString: "SharedAccessKey=top-secret"}, "malformed"},
		{"jobs", Options{ConnectionString: nowhere + ";UseDevelopmentEmulator=top-secret"}, "malformed"},
	} {
		if c.options.ConnectionString == "" {
			c.options.ConnectionString = nowhere
		}
		_, err := Open(t.Context(), c.name, &c.options)
		requireRefusal(t, err, c.mentions)
		assert.NotContains(t, err.Error(), "top-secret")
	}

	_, err := Open(t.Context(), "jobs", &Options{Namespace: nowhere, Credential: token("t")})
	requireRefusal(t, err, "must be a name")
	assert.NotContains(t, err.Error(), "top-secret")
	_, err = Open(t.Context(), "jobs", &Options{Namespace: "nowhere.invalid", Credential: token("")})
	requireRefusal(t, err, "nobody is signed in")
}

func TestOptionsWithNoNamespaceReadTheEnvironment(t *testing.T) {
	t.Setenv("SERVICEBUS_CONNECTION_STRING", "")
	t.Setenv("SERVICEBUS_NAMESPACE", " ")
	_, err := Open(t.Context(), "jobs", nil)
	requireRefusal(t, err, "SERVICEBUS_CONNECTION_STRING", "SERVICEBUS_NAMESPACE")

	t.Setenv("SERVICEBUS_NAMESPACE", "contoso")
	options, err := new(Options).withEnvironment() // the credential is built, and never asked
	require.NoError(t, err)
	assert.Equal(t, "contoso", options.Namespace)
	assert.NotNil(t, options.Credential)

	t.Setenv("SERVICEBUS_CONNECTION_STRING", `"`+nowhere+"\"\r\n")
	given := Options{Subscription: "billing"}
	options, err = given.withEnvironment()
	require.NoError(t, err)
	assert.Equal(t, &Options{ConnectionString: nowhere, Subscription: "billing"}, options)
	assert.Empty(t, given.ConnectionString, "the caller's options stay as they are")
}

func TestHosts(t *testing.T) {
	for _, typed := range []string{"contoso", "contoso.servicebus.windows.net", "sb://contoso.servicebus.windows.net/", "https://contoso.servicebus.windows.net:443/"} {
		host, err := namespaceHost(typed)
		require.NoError(t, err)
		assert.Equal(t, "contoso.servicebus.windows.net", host)
	}
	for endpoint, want := range map[string]string{"emulator": "emulator:5300", "emulator:5672": "emulator:5300", "emulator:4000": "emulator:4000"} {
		assert.Equal(t, want, emulatorHost(&url.URL{Host: endpoint}))
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"PT1M": time.Minute, "P14D": 14 * 24 * time.Hour, "P1DT2H3M4.5S": 26*time.Hour + 184500*time.Millisecond, "P10675199DT2H48M5.4775807S": 0,
	} {
		assert.Equal(t, want, parseDuration(text), text)
		assert.Equal(t, want, parseDuration(value(formatDuration(want))))
	}
}

func TestLeaseSurvivesClockSkew(t *testing.T) {
	const lock = 10 * time.Second
	service := time.Unix(1_800_000_000, 0)
	for _, skew := range []time.Duration{-time.Hour, -time.Minute, 0, 7 * time.Second, time.Hour} {
		now, until, old := service.Add(skew), service.Add(lock), service.Add(-time.Hour)
		assert.Equal(t, lock, new(lockEstimate).lease(&settings{Entity: Entity{LockDuration: lock}}, now, old, until), "known, skew %v", skew)

		var guess lockEstimate
		assert.LessOrEqual(t, guess.lease(nil, now, old, until), maxGuessedLease)
		guess.lease(nil, now, service, until) // one fresh message shows the truth
		lease := guess.lease(nil, now, old, until)
		assert.True(t, lease >= time.Second && lease <= lock, "skew %v gave %v", skew, lease)
	}
}

func TestOpen(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"CreatesEntitiesWithTheirSettings": func(t *testing.T) {
			want := Entity{
				LockDuration: 90 * time.Second, MaxDeliveryCount: 200, TTL: 36 * time.Hour, DeadLetterExpired: true,
				MaxSizeMB: 2048, Partitioned: true, DuplicateWindow: time.Minute, Sessions: true,
			}
			q := create(t, Options{ConnectionString: broker(t), Subscription: "billing", Entity: want, Composition: Hierarchy(func(_ string, kind Kind) string {
				return "production/" + string(kind) + "s/"
			})})
			assert.Regexp(t, `^production/topics/millrace-test-.*\.retry\.billing$`, q.retries.path)
			assert.Equal(t, want, q.retries.known.Load().Entity)
			assert.Equal(t, Entity{TTL: want.TTL, MaxSizeMB: 2048, Partitioned: true, DuplicateWindow: time.Minute}, q.target.known.Load().Entity)
			assert.Equal(t, Entity{LockDuration: want.LockDuration, MaxDeliveryCount: 200, TTL: want.TTL, DeadLetterExpired: true, Sessions: true}, q.sources[1].known.Load().Entity)

			send(t, q, inGroup("g", "job"))
			assert.Equal(t, want.LockDuration, receive(t, q).Lease)
		},
		"ManyAtOnceCreateOneQueue": func(t *testing.T) {
			name, options := newName(), &Options{ConnectionString: broker(t), Subscription: "a"}
			assert.Equal(t, make([]error, 8), each(make([]int, 8), func(int) error {
				q, err := Open(bounded(t), name, options)
				if err != nil {
					return err
				}
				return q.Close()
			}))
		},
		"SettingThatTheServiceRefuses": func(t *testing.T) {
			_, err := Open(bounded(t), newName(), &Options{ConnectionString: broker(t), Entity: Entity{MaxSizeMB: 7}})
			requireRefusal(t, err, "MaxSizeInMegabytes")
		},
		"EntityOfAnotherSort": func(t *testing.T) {
			name := create(t, Options{}).target.path
			_, err := Open(bounded(t), name, &Options{ConnectionString: testserver.ServiceBus(t), Subscription: "a"})
			requireRefusal(t, err, "is a queue")
			_, err = Open(bounded(t), name, &Options{ConnectionString: testserver.ServiceBus(t), Entity: Entity{Sessions: true}})
			requireRefusal(t, err, "has no sessions")
		},
		"TopicByNameAloneSendsButCannotBeRead": func(t *testing.T) {
			subscriber := create(t, Options{Subscription: "a"})
			publisher := open(t, subscriber.target.path, Options{})
			ids := send(t, publisher, text("job"))
			assert.Equal(t, ids[0], receive(t, subscriber).ID)
			_, err := tryReceive(t, publisher)
			requireRefusal(t, err, "through a subscription")
		},
		"ConnectionStringAsPasted": func(t *testing.T) {
			pasted := ` "` + strings.ReplaceAll(testserver.ServiceBus(t), ";", "; ") + ";\"\r\n"
			send(t, create(t, Options{ConnectionString: pasted}), text("job"))
		},
		"WithoutManagementRights": func(t *testing.T) {
			for _, sessions := range []bool{false, true} {
				name := create(t, Options{Entity: Entity{LockDuration: 20 * time.Second, Sessions: sessions}}).target.path
				producer := open(t, name, Options{ConnectionString: as(t, "Send"), Entity: Entity{Sessions: sessions}})
				ids := send(t, producer, text("job"), queue.Message{Body: []byte("later"), NotBefore: time.Now().Add(time.Hour)})
				_, err := tryReceive(t, producer)
				requireRefusal(t, err, "credential was refused", "Listen")

				worker := open(t, name, Options{ConnectionString: as(t, "SendListen")})
				fail(t, worker, receive(t, worker), 0)
				d := receive(t, worker)
				assert.Equal(t, ids[0], d.ID)
				assert.LessOrEqual(t, d.Lease, 20*time.Second)
				counts, err := worker.Counts(bounded(t))
				require.NoError(t, err)
				assert.Zero(t, counts)
			}
		},
		"SilentManagementEndpoint": func(t *testing.T) {
			silent := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
			defer silent.Close()
			var options admin.ClientOptions
			options.Transport = silent.Client()
			manager, err := admin.NewClient(silent.Listener.Addr().String(), token("t"), &options)
			require.NoError(t, err)

			q := open(t, create(t, Options{}).target.path, Options{Admin: manager})
			assert.Equal(t, send(t, q, text("job"))[0], receive(t, q).ID)
		},
		"MissingEntity": func(t *testing.T) {
			name := newName()
			q := open(t, name, Options{ConnectionString: as(t, "SendListen")})
			requireRefusal(t, trySend(t, q, text("job")), name, "no such queue")
			_, err := tryReceive(t, q)
			requireRefusal(t, err, name, "no such queue")

			open(t, name, Options{}) // someone creates it
			assert.Equal(t, send(t, q, text("job"))[0], receive(t, q).ID)
		},
		"MissingRetryQueue": func(t *testing.T) {
			owner := create(t, Options{Subscription: "a"})
			_, err := owner.manager.DeleteQueue(bounded(t), owner.retries.path, nil)
			require.NoError(t, err)
			q := open(t, owner.target.path, Options{ConnectionString: as(t, "SendListen"), Subscription: "a"})
			send(t, q, text("job"))
			_, err = tryReceive(t, q)
			requireRefusal(t, err, "az servicebus queue create", "--name "+owner.retries.path)
			assert.Zero(t, receive(t, owner).LostLeases)
		},
		"WrongKey": func(t *testing.T) {
			q := open(t, create(t, Options{}).target.path, Options{ConnectionString: strings.Replace(broker(t), "millrace-test-key", "top-secret", 1)})
			_, receiveErr := tryReceive(t, q)
			_, countErr := q.Counts(bounded(t))
			_, checkErr := q.Check(bounded(t))
			for _, err := range []error{trySend(t, q, text("job")), receiveErr, countErr, checkErr} {
				requireRefusal(t, err, "credential was refused")
				assert.NotRegexp(t, "top-secret|sig=", err.Error())
			}
		},
		"OwnClientWithEntraTokenStaysOpen": func(t *testing.T) {
			name, host := create(t, Options{}).target.path, brokerHost(t)
			client, err := azservicebus.NewClient(host, token("millrace-test-token"), &azservicebus.ClientOptions{
				NewWebSocketConn: func(ctx context.Context, _ azservicebus.NewWebSocketConnArgs) (net.Conn, error) {
					return new(net.Dialer).DialContext(ctx, "tcp", host)
				},
			})
			require.NoError(t, err)
			defer closeQuietly(client)

			first := open(t, name, Options{Client: client})
			ids := send(t, first, text("job"))
			require.NoError(t, first.Close())
			require.ErrorIs(t, trySend(t, first, text("job")), queue.ErrClosed)
			_, err = tryReceive(t, first)
			require.ErrorIs(t, err, queue.ErrClosed)

			second := open(t, name, Options{Client: client})
			assert.Equal(t, ids[0], receive(t, second).ID)
			require.NoError(t, second.Close())
		},
	})
}

// relayTo serves the broker on another listener until the test ends.
func relayTo(t testing.TB, listener net.Listener, forward func(to io.Writer, from io.Reader)) {
	host := brokerHost(t)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", host)
			if err != nil {
				client.Close()
				continue
			}
			for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
				go func() {
					forward(ends[0], ends[1])
					client.Close()
					server.Close()
				}()
			}
		}
	}()
}
