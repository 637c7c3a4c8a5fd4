package job

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// Marshal returns the descriptor of j, as a producer sends it:
//
//	{"Job":"HelloWho","Properties":{"Who":"World"}}
//
// It refuses what a consumer would: a blank name, properties that are not a JSON object or nest
// too deep, and text that is not valid UTF-8. It also refuses a job whose only data is unexported,
// and so would be lost. It leaves out the dependencies that [RegisterFactory] describes.
func Marshal(j Job) ([]byte, error) {
	if isNil(j) {
		return nil, errors.New("the job is nil")
	}
	pointer := pointerTo(j)
	name := nameOf(pointer)
	if err := checkName(name); err != nil {
		return nil, fmt.Errorf("%T: %w", j, err)
	}
	out := append(make([]byte, 0, 96), `{"Job":`...)
	out = append(appendQuoted(out, name), `,"Properties":`...)
	start := len(out)
	out, err := appendProperties(out, pointer)
	if err == nil {
		if string(out[start:]) == "null" {
			out = append(out[:start], noProperties...)
		}
		err = checkProperties(out[start:])
	}
	if err != nil {
		return nil, fmt.Errorf("job %q: %w", name, err)
	}
	return append(out, '}'), nil
}

func appendProperties(out []byte, pointer reflect.Value) ([]byte, error) {
	if d, ok := pointer.Interface().(*Descriptor); ok {
		if len(d.Properties) == 0 {
			return append(out, noProperties...), nil
		}
		buffer := bytes.NewBuffer(slices.Grow(out, len(d.Properties)+len("}")))
		if err := json.Compact(buffer, d.Properties); err != nil {
			return nil, fmt.Errorf("its Properties are not valid JSON: %w", err)
		}
		return buffer.Bytes(), nil
	}
	if s := shapeOf(pointer.Type().Elem()); s != nil && !s.encodesItself && !s.decodesItself {
		// A field that goes into the job's name is not lost.
		if err := s.checkUnexported(pointer.Elem()); err != nil && nameOf(pointer) == nameOf(reflect.New(pointer.Type().Elem())) {
			return nil, err
		}
		return s.append(out, pointer.Elem())
	}
	start := len(out)
	out, err := appendJSON(out, pointer.Interface())
	if err != nil {
		return nil, unwritable(err)
	}
	return out, checkStrings(pointer, out[start:])
}

func unwritable(err error) error {
	return fmt.Errorf(`%w (a field that is no property must be unexported or tagged json:"-")`, briefError{err})
}

func checkProperties(properties []byte) error {
	c := cursor{data: properties}
	if c.peek() != '{' {
		return errNotObject
	}
	if c.value(); c.deepest >= maxDepth {
		return errTooDeep
	}
	return checkText(properties)
}

// appendJSON appends v without HTML escaping, and leaves room for one more byte.
func appendJSON(out []byte, v any) ([]byte, error) {
	buffer := bytes.NewBuffer(out)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n")), err
}
