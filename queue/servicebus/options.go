package servicebus

import (
	"errors"
	"os"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/millrace/millrace/internal/core/azure"
)

// Options configures [Open]. Set one of ConnectionString, Namespace with Credential, and Client.
// With none, it takes SERVICEBUS_CONNECTION_STRING, or else SERVICEBUS_NAMESPACE and the default
// Entra identity.
type Options struct {
	// ConnectionString holds the namespace's address and a shared access key or signature.
	ConnectionString string
	// Namespace is a host name, or just the name of a namespace in the public cloud.
	Namespace string
	// Credential is the Entra identity for Namespace.
	Credential azcore.TokenCredential
	// Client is your own client, which Close leaves open. Without Admin, nothing is managed.
	Client *azservicebus.Client
	// Admin is your own management client.
	Admin *admin.Client

	// Subscription makes the name a topic's. Jobs are sent to the topic and read from this.
	Subscription string
	// Topic makes the name a topic's, for a program that only sends.
	Topic bool
	// RetryQueue is the whole path of the queue that takes a subscription's retries and redrives.
	// The default is TOPIC.retry.SUBSCRIPTION. No two subscriptions may share one.
	RetryQueue string
	// Composition turns names into paths. The default is [Flat].
	Composition Composition

	// MustExist creates nothing: Open fails with [queue.ErrNoQueue] if an entity is missing.
	MustExist bool
	// Entity is how missing entities are created.
	Entity Entity
	// MaxMessageBytes is the largest message to send. The default is the entity's own limit if it
	// can be read, and otherwise the Standard tier's 256 KiB.
	MaxMessageBytes int
}

// Entity holds the settings of the entities that [Open] creates. It never changes one that exists;
// [Queue.Check] reports the differences. Zero values are the service's defaults, unless noted.
type Entity struct {
	// LockDuration is the length of a lease: a minute by default, five at most.
	LockDuration time.Duration
	// MaxDeliveryCount is when the service itself dead-letters a message. The default is 1,000,
	// far above the consumer's thresholds, so that the consumer decides.
	MaxDeliveryCount int32
	// TTL is the longest that any message waits. By default there is no limit.
	TTL time.Duration
	// DeadLetterExpired keeps expired messages as dead letters instead of dropping them.
	DeadLetterExpired bool
	// MaxSizeMB is the size of a queue or topic, such as 1024 or 5120.
	MaxSizeMB int32
	// Partitioned spreads a queue or topic over several brokers.
	Partitioned bool
	// DuplicateWindow turns on duplicate detection: a repeated [queue.Message.DedupID] is dropped
	// for this long, from 20 seconds to 7 days.
	DuplicateWindow time.Duration
	// Sessions turns on ordered groups. A producer that sends groups, and cannot read the entity's
	// settings, must set it too.
	Sessions bool
}

const (
	defaultMaxDeliveryCount = 1000
	maxLockDuration         = 5 * time.Minute
)

// withEnvironment returns a copy of the options, connected by the environment if they name no way.
func (o *Options) withEnvironment() (*Options, error) {
	var full Options
	if o != nil {
		full = *o
	}
	if full.ConnectionString != "" || full.Namespace != "" || full.Credential != nil || full.Client != nil || full.Admin != nil {
		return &full, nil
	}
	if full.ConnectionString = unquote(os.Getenv("SERVICEBUS_CONNECTION_STRING")); full.ConnectionString != "" {
		return &full, nil
	}
	if full.Namespace = unquote(os.Getenv("SERVICEBUS_NAMESPACE")); full.Namespace == "" {
		return nil, errors.New("no Service Bus namespace is set: set SERVICEBUS_CONNECTION_STRING or SERVICEBUS_NAMESPACE")
	}
	host, err := namespaceHost(full.Namespace)
	if err == nil {
		full.Credential, err = azure.DefaultCredential(host)
	}
	return &full, err
}

// unquote removes white space, and the quotes that docker's --env-file and cmd.exe leave on.
func unquote(s string) string { return strings.Trim(s, "\"' \t\r\n") }

func (o *Options) validate() error {
	ways := 0
	for _, set := range []bool{o.ConnectionString != "", o.Namespace != "", o.Client != nil} {
		if set {
			ways++
		}
	}
	switch e := o.Entity; {
	case ways != 1 || (o.Namespace != "") != (o.Credential != nil):
		return errors.New("give Service Bus a connection string, a namespace with a credential, or a client, and only one")
	case o.RetryQueue != "" && o.Subscription == "":
		return errors.New("only a subscription has a retry queue: set Subscription, or leave out RetryQueue")
	case e.LockDuration < 0 || e.LockDuration > maxLockDuration:
		return errors.New("a Service Bus lock duration must be positive and 5 minutes at most")
	case e.DuplicateWindow != 0 && (e.DuplicateWindow < 20*time.Second || e.DuplicateWindow > 7*day):
		return errors.New("a Service Bus duplicate window must be from 20 seconds to 7 days")
	case e.MaxDeliveryCount < 0 || e.TTL < 0 || e.MaxSizeMB < 0 || o.MaxMessageBytes < 0:
		return errors.New("a Service Bus delivery count, TTL or size cannot be negative")
	}
	return nil
}
