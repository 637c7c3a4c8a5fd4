// Package job defines jobs, writes them as messages and binds messages back to them. One struct
// is a job's properties and its code:
//
//	type HelloWho struct{ Who string }
//
//	func (h HelloWho) Execute(ctx context.Context) error { ... }
//
//	var jobs job.Registry
//	job.Register[HelloWho](&jobs)
package job

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
)

// Job is a piece of work. Its properties are what encoding/json writes of it, less its dependencies.
type Job interface {
	// Execute does the work, and should stop when ctx ends. It may be called more than once for
	// one enqueue. An error fails the run; see also [NoRetry], [RetryAfter] and [Snooze].
	Execute(ctx context.Context) error
}

// maxNameBytes keeps a name fit for a log line, a label and a message header.
const maxNameBytes = 256

// Name returns the name under which j is sent: what its method JobName() string returns, or else its type's
// name, without the package. A value and a pointer to it have the same name.
func Name(j Job) string {
	if j == nil {
		return ""
	}
	return nameOf(pointerTo(j))
}

func nameOf(pointer reflect.Value) string {
	if named, ok := pointer.Interface().(interface{ JobName() string }); ok {
		return named.JobName()
	}
	return pointer.Type().Elem().Name()
}

// pointerTo returns a non-nil pointer to j's value, which has the methods of both receivers.
func pointerTo(j Job) reflect.Value {
	v := reflect.ValueOf(j)
	switch {
	case v.Kind() != reflect.Pointer:
		return copyOf(v)
	case v.IsNil():
		return reflect.New(v.Type().Elem())
	}
	return v
}

// copyOf returns a pointer to a shallow copy of v.
func copyOf(v reflect.Value) reflect.Value {
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	return pointer
}

func isNil(j Job) bool {
	v := reflect.ValueOf(j)
	return j == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

func checkName(name string) error {
	switch {
	case strings.TrimSpace(name) == "":
		return errors.New("the Job name is missing or blank")
	case len(name) > maxNameBytes:
		return fmt.Errorf("the Job name is over the limit of %d bytes", maxNameBytes)
	case !utf8.ValidString(name):
		return errors.New("the Job name is not valid UTF-8")
	}
	return nil
}
