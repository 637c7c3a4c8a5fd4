package queue

import "errors"

// Errors that drivers wrap. All are permanent.
var (
	// ErrLeaseLost means that a delivery is no longer the caller's to extend or settle.
	ErrLeaseLost = Permanent(errors.New("the lease was lost"))
	// ErrTooLarge means that a message is over the back end's size limit.
	ErrTooLarge = Permanent(errors.New("the message is too large"))
	// ErrUnsupported means that the back end cannot do what was asked.
	ErrUnsupported = Permanent(errors.ErrUnsupported)
	// ErrNoQueue means that a queue is missing, and that the driver was told not to create it.
	ErrNoQueue = Permanent(errors.New("no such queue"))
	// ErrClosed means that the queue was used after Close.
	ErrClosed = Permanent(errors.New("the queue is closed"))
)

// Permanent marks err as a refusal: the call had no effect, and repeating it will not help until
// someone changes a credential, a name or the message. The text of err stays as it is.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

// IsPermanent reports whether err is, or wraps, an error marked by [Permanent].
func IsPermanent(err error) bool {
	_, ok := errors.AsType[*permanentError](err)
	return ok
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }
