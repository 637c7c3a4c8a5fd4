package job

import (
	"fmt"
	"strconv"
	"strings"
)

// maxSteps is how much of a deep path an error shows, from the property inwards.
const maxSteps = 8

// propertyError is a fault at one place in a job's properties.
type propertyError struct {
	steps []string // innermost first
	err   error
}

func (e *propertyError) Error() string {
	var path strings.Builder
	for i := len(e.steps) - 1; i >= max(len(e.steps)-maxSteps, 0); i-- {
		path.WriteString(e.steps[i])
	}
	if len(e.steps) > maxSteps {
		path.WriteString("...")
	}
	return "property " + strings.TrimPrefix(path.String(), ".") + ": " + e.err.Error()
}

func (e *propertyError) Unwrap() error { return e.err }

func atKey(key string, err error) error {
	quoted := fmt.Sprintf("%.64q", key)
	return at("."+quoted[1:len(quoted)-1], err)
}

func atIndex(i int, err error) error { return at("["+strconv.Itoa(i)+"]", err) }

func at(step string, err error) error {
	e, ok := err.(*propertyError) //nolint:errorlint // a wrapped one is the path in some other job
	if !ok {
		e = &propertyError{err: err}
	}
	e.steps = append(e.steps, step)
	return e
}

// briefError shortens to one line an error of other code, which may quote a whole value.
type briefError struct{ error }

func (e briefError) Error() string {
	return strings.Join(strings.Fields(fmt.Sprintf("%.200s", e.error.Error())), " ")
}

func (e briefError) Unwrap() error { return e.error }
