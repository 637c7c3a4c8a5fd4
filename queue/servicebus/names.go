package servicebus

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// Kind is a kind of entity.
type Kind string

// The kinds of entities.
const (
	KindQueue        Kind = "queue"
	KindTopic        Kind = "topic"
	KindSubscription Kind = "subscription"
)

// Composition decides where in the namespace an entity lives.
type Composition interface {
	// Path returns an entity's path. A subscription's is relative to its topic and has no slash.
	Path(name string, kind Kind) (string, error)
}

// Flat is the composition in which an entity's path is its name.
type Flat struct{}

// Path implements [Composition].
func (Flat) Path(name string, _ Kind) (string, error) { return name, nil }

// Hierarchy is the composition that puts queues and topics under a prefix. The function returns
// the prefix alone, such as "production/tenant1/": it ends in a slash, or is empty. A subscription
// is under its topic already, so it gets none.
type Hierarchy func(name string, kind Kind) (prefix string)

// Path implements [Composition].
func (h Hierarchy) Path(name string, kind Kind) (string, error) {
	if kind == KindSubscription {
		return name, nil
	}
	prefix := h(name, kind)
	if prefix != "" && !strings.HasSuffix(prefix, "/") {
		return "", fmt.Errorf("the prefix %.80q must end in a slash and leave out the %s's name", prefix, kind)
	}
	return prefix + name, nil
}

const (
	maxPath             = 260
	maxSubscriptionName = 50
)

var pathPattern = regexp.MustCompile(`^[A-Za-z0-9]([\w./-]*[A-Za-z0-9])?$`)

func checkPath(path string, kind Kind) error {
	limit, marks := maxPath, "._-/"
	if kind == KindSubscription {
		limit, marks = maxSubscriptionName, "._-"
	}
	switch {
	case len(path) > limit || !pathPattern.MatchString(path) || kind == KindSubscription && strings.Contains(path, "/"):
		return fmt.Errorf("%.80q is not a legal Service Bus %s name: use 1 to %d letters, digits and %s, with a letter or digit at each end", path, kind, limit, marks)
	case strings.Contains(path, "//") || strings.Contains(path, "/./") || strings.Contains(path, "/../"):
		return fmt.Errorf("%.80q is not a legal Service Bus %s name: each part between slashes needs a name", path, kind)
	case strings.Contains(strings.ToLower(path), "/subscriptions/"):
		return fmt.Errorf("%.80q is a subscription's path: give the topic as the name, and the subscription by itself", path)
	}
	return nil
}

// name works out the queue's entities.
func (q *Queue) name(name string, o *Options) error {
	compose := func(name string, kind Kind) (string, error) {
		path, err := cmp.Or[Composition](o.Composition, Flat{}).Path(name, kind)
		return path, cmp.Or(err, checkPath(path, kind))
	}

	kind := KindQueue
	if o.Topic || o.Subscription != "" {
		kind = KindTopic
	}
	path, err := compose(name, kind)
	if err != nil {
		return err
	}
	q.target = q.newEntity(kind, "", path)
	if kind == KindQueue {
		q.retries, q.sources = q.target, []*entity{q.target}
	}
	if o.Subscription == "" {
		return nil
	}

	subscription, err := compose(o.Subscription, KindSubscription)
	if err != nil {
		return err
	}
	retryPath := cmp.Or(o.RetryQueue, path+".retry."+subscription)
	if err := checkPath(retryPath, KindQueue); err != nil {
		return fmt.Errorf("set another RetryQueue: %w", err)
	}
	q.retries = q.newEntity(KindQueue, "", retryPath)
	q.sources = []*entity{q.retries, q.newEntity(KindSubscription, path, subscription)}
	return nil
}
