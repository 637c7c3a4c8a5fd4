package config

import (
	"strings"

	"github.com/google/uuid"

	"github.com/millrace/millrace/daemon/internal/backend"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/queue"
)

var (
	form    = choice(map[string]payload.Form{"binary": payload.Binary, "prefixed": payload.Prefixed, "base64": payload.Base64})
	cleanup = choice(map[string]payload.Cleanup{
		"unshared": payload.DeleteUnshared, "always": payload.DeleteAlways, "never": payload.DeleteNever,
	})
	// keyPrefix keeps the rest of each key random, so that no message chooses a path.
	keyPrefix = scalar("a relative path such as jobs/", func(s string) (func(*queue.Message) string, bool) {
		name := func(*queue.Message) string { return s + uuid.NewString() }
		return name, payload.CheckKey(name(nil)) == nil && !strings.HasPrefix(strings.ToLower(s), ".millrace")
	})
	// inFileTerms replaces the library's names of options by the file's keys.
	inFileTerms = strings.NewReplacer(
		"the OffloadIf rule needs a payload Store", "offload needs a store: add store or --store",
		"turn Link off", "turn link off", "KeyHeader", "key_header", "LinkHeader", "link_header", "LinkHosts", "link_hosts")
)

func store(v value) (*backend.StoreAddress, error) {
	s, err := text(v)
	if err != nil {
		return nil, err
	}
	a, err := backend.ParseStore(s, v.dir)
	return a, v.wrap(err)
}

func (c *Config) readPayloads(v value) error {
	o := c.Consumer.Payloads
	c.payloadsAt = v
	return v.read(fields{
		"offload":       into(&o.OffloadIf, sizeRule),
		"compress":      into(&o.CompressIf, sizeRule),
		"level":         into(&o.Level, integer(1, 9)),
		"form":          into(&o.Form, form),
		"cleanup":       into(&o.Cleanup, cleanup),
		"key_prefix":    into(&o.Name, keyPrefix),
		"key_header":    into(&o.KeyHeader, word),
		"link":          into(&o.Link, boolean),
		"link_lifetime": into(&o.LinkLifetime, positive),
		"link_header":   into(&o.LinkHeader, word),
		"link_hosts":    into(&o.LinkHosts, list("[acme.blob.core.windows.net]", word)),
	})
}

func sizeRule(v value) (payload.Rule, error) {
	s, err := text(v)
	if err != nil || strings.EqualFold(strings.TrimSpace(s), "always") {
		return payload.Always(), err
	}
	bytes, err := size(v)
	if err != nil {
		return nil, v.want("always, or a size such as 64KiB")
	}
	return payload.Over(bytes), nil
}

// checkPayloads must run after the overrides are read, as they may name the store.
func (c *Config) checkPayloads() error {
	o := *c.Consumer.Payloads
	if c.Store != nil {
		o.Store = c.Store.Kind()
	}
	if err := o.Check(); err != nil {
		return c.payloadsAt.errorf("%s", inFileTerms.Replace(err.Error()))
	}
	return nil
}
