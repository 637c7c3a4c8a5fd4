package payload

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"time"
	"unicode"

	"github.com/cenkalti/backoff/v4"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// Store keeps payloads in one directory, container or bucket. It is safe for concurrent use.
//
// A store makes one attempt at each call: the caller sets deadlines, and retries every error that
// is not [queue.Permanent]. It refuses keys that [CheckKey] does. To add one, pass payload/storetest.
type Store interface {
	// Put stores data durably under a new key. It never replaces a payload, but returns [ErrExists].
	// A store that cannot tell whether a key is taken returns [queue.ErrUnsupported], unless the
	// key is a random one.
	Put(ctx context.Context, key string, data []byte, metadata Metadata) error
	// Get opens a payload, to be read under the same ctx, or returns [ErrNotFound]. The size is
	// negative if the store cannot tell.
	Get(ctx context.Context, key string) (data io.ReadCloser, size int64, err error)
	// Delete removes a payload. One that is not there is no error.
	Delete(ctx context.Context, key string) error
}

// Metadata describes a payload to people and clean-up scripts. A store may drop it.
type Metadata struct {
	// MessageID is the job's ID, in ASCII.
	MessageID string
	// ValidUntil, unless zero, is when the job's TTL ends.
	ValidUntil time.Time
	// RandomKey says that the key was drawn for this payload, so that no other can have it.
	RandomKey bool
}

// Linker is a [Store] that signs links.
type Linker interface {
	// Link returns an address at which anyone can read the payload, and do nothing else. It may
	// end before the lifetime does, if the credential that signs it ends first.
	Link(ctx context.Context, key string, lifetime time.Duration) (string, error)
}

// Bucket is a [Store] in S3, whose pointers are the SQS Extended Client's.
type Bucket interface {
	// Bucket returns the bucket's name.
	Bucket() string
}

// Errors that stores wrap. All are permanent.
var (
	// ErrNotFound means that no payload has the key.
	ErrNotFound = queue.Permanent(errors.New("no payload has that key"))
	// ErrExists means that a payload has the key already.
	ErrExists = queue.Permanent(errors.New("a payload has that key already"))
)

const maxKeyBytes = 1024

// CheckKey refuses a key that could lead out of a directory, a container or a bucket.
func CheckKey(key string) error {
	if !fs.ValidPath(key) || key == "." || len(key) > maxKeyBytes || strings.Contains(key, `\`) || strings.ContainsFunc(key, unicode.IsControl) {
		return queue.Permanent(errors.New(`a payload's key must be a path like tenant/id, of at most 1024 bytes, with no "..", empty part, backslash or control character`))
	}
	return nil
}

// reservedPrefix starts the keys of what else Millrace keeps in a store.
const reservedPrefix = ".millrace"

func checkPayloadKey(key string) error {
	if strings.HasPrefix(strings.ToLower(key), reservedPrefix) {
		return queue.Permanent(errors.New("a payload's key must not start with " + reservedPrefix))
	}
	return CheckKey(key)
}

// slowestRate, in bytes a second, is the pace below which a transfer is taken to hang.
const slowestRate = 256 << 10

func transferTime(size int) time.Duration {
	return retry.CallTimeout + time.Duration(size/slowestRate)*time.Second
}

// retryBriefly makes up to three attempts. It does not wait out an outage, as its callers occupy a worker.
func retryBriefly(ctx context.Context, call func() error) error {
	return backoff.Retry(func() error {
		err := call()
		if queue.IsPermanent(err) {
			return backoff.Permanent(err)
		}
		return err
	}, backoff.WithContext(backoff.WithMaxRetries(retry.Backoff(), 2), ctx))
}
