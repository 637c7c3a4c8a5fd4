// Package payload carries jobs that are larger than a queue's messages. A job that fits is sent as
// it is, one that does not is compressed, and one that still does not goes to a [Store], with a
// pointer to it on the queue. Give the options to the queue, for its producers and consumers:
//
//	store, err := file.Open("payloads")
//	q := millrace.With(driver, &millrace.Options{Payloads: &payload.Options{Store: store}})
//
// Code that uses neither can call [Options.Offload] and [Options.Restore].
package payload

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/queue"
)

// Options says how jobs are compressed and stored. The zero value and nil compress a job that does
// not fit, and have no store. Its methods are safe for concurrent use, and its functions must be.
type Options struct {
	// Store holds the jobs that do not fit even when compressed.
	Store Store
	// OffloadIf selects jobs to store although they fit. It sees a message after CompressIf.
	OffloadIf Rule
	// Name gives a payload its key, such as tenant/ID; the default is a UUID. The message has its
	// ID by then. A key that is taken gets a suffix.
	Name func(m *queue.Message) string
	// KeyHeader holds the key, except with an S3 store. The default is $attachment.blob.
	KeyHeader string
	// Cleanup says which payloads a consumer deletes once their jobs are acknowledged.
	Cleanup Cleanup

	// CompressIf selects jobs to compress although they fit. Only these are stored compressed, as
	// other libraries hand a stored payload to their users as it is.
	CompressIf Rule
	// Level is gzip's, from 1 (fastest) to 9 (smallest). The default is 7.
	Level int
	// Compressor replaces gzip. Consumers need the same one, and still read gzip.
	Compressor Compressor
	// Form is how compressed jobs are written. Every form is read.
	Form Form

	// Link adds a read-only signed link to each pointer, for receivers that have no credentials
	// for the store. The store must be a [Linker].
	Link bool
	// LinkLifetime counts from the send. The default, 7 days, is the most that S3 and Entra allow.
	// A link that an AWS role signs ends with the role's session.
	LinkLifetime time.Duration
	// LinkHeader holds the link. The default is $attachment.sas.uri.
	LinkHeader string
	// LinkHosts are the only hosts whose links are followed, such as acme.blob.core.windows.net.
	// An entry means HTTPS unless it starts with http://. With these, a receiver needs no Store.
	LinkHosts []string
}

// Rule selects messages. It must not change them.
type Rule func(m *queue.Message) bool

// Always selects every message.
func Always() Rule { return func(*queue.Message) bool { return true } }

// Over selects the messages whose bodies are longer than so many bytes.
func Over(bytes int) Rule { return func(m *queue.Message) bool { return len(m.Body) > bytes } }

// Cleanup says which payloads a consumer deletes. It never deletes one that another library wrote.
type Cleanup int

const (
	// DeleteUnshared is the default. It keeps a payload that other consumers may need: see
	// [queue.Delivery.Shared].
	DeleteUnshared Cleanup = iota
	// DeleteAlways is for a consumer that is the only reader of its messages.
	DeleteAlways
	// DeleteNever leaves every payload to the store's lifecycle rule.
	DeleteNever
)

// Holder is a queue that carries payload options, as one from millrace.With does.
type Holder interface {
	// Payloads may return nil.
	Payloads() *Options
}

// For returns own or, if that is nil, the options that q carries. q is a [queue.Queue] or a [queue.Admin].
func For(q any, own *Options) *Options {
	if holder, ok := queue.As[Holder](q); ok && own == nil {
		return holder.Payloads()
	}
	return own
}

var defaults Options

// Check reports a setting that cannot work. Producers and consumers call it.
func (o *Options) Check() error {
	o = cmp.Or(o, &defaults)
	_, links := o.Store.(Linker)
	switch {
	case o.Level < 0 || o.Level > 9:
		return fmt.Errorf("the compression Level is %d: it must be from 1 to 9", o.Level)
	case o.Form < Binary || o.Form > Base64:
		return errors.New("the compression Form must be Binary, Prefixed or Base64")
	case o.Cleanup < DeleteUnshared || o.Cleanup > DeleteNever:
		return errors.New("the payload Cleanup must be DeleteUnshared, DeleteAlways or DeleteNever")
	case o.Compressor != nil && !compressorName.MatchString(o.Compressor.Name()):
		return errors.New("a Compressor's name must be 1 to 64 letters, digits and ._-")
	case o.OffloadIf != nil && o.Store == nil:
		return errors.New("the OffloadIf rule needs a payload Store")
	case o.Link && o.Store != nil && !links:
		return errors.New("this payload store cannot sign links: turn Link off, or use Azure Blob Storage or S3")
	case o.LinkLifetime < 0:
		return errors.New("the LinkLifetime must not be negative")
	case o.keyHeader() == o.linkHeader():
		return errors.New("the KeyHeader and the LinkHeader must differ")
	case reserved(o.KeyHeader) || reserved(o.LinkHeader):
		return fmt.Errorf("the KeyHeader and the LinkHeader must not start with %q", envelope.Header)
	}
	for i, host := range o.LinkHosts {
		if origin(host) == "" {
			return fmt.Errorf("entry %d of LinkHosts must be only a host, such as acme.blob.core.windows.net", i)
		}
	}
	return nil
}

func reserved(header string) bool { return strings.HasPrefix(strings.ToLower(header), envelope.Header) }

func (o *Options) keyHeader() string  { return cmp.Or(o.KeyHeader, "$attachment.blob") }
func (o *Options) linkHeader() string { return cmp.Or(o.LinkHeader, "$attachment.sas.uri") }
