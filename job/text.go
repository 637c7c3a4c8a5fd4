package job

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

var errNotUTF8 = errors.New("the text is not valid UTF-8: convert it, or send binary data as base64 (a []byte)")

// checkText refuses JSON in which encoding/json would silently replace something by U+FFFD.
func checkText(data []byte) error {
	if !utf8.Valid(data) {
		return errNotUTF8
	}
	for {
		i := bytes.IndexByte(data, '\\')
		if i < 0 || i+2 > len(data) {
			return nil
		}
		first := escapedRune(data[i:])
		if !utf16.IsSurrogate(first) {
			data = data[i+2:]
			continue
		}
		if utf16.DecodeRune(first, escapedRune(data[i+6:])) == utf8.RuneError {
			return errors.New(`the text has a \u escape that is half of a surrogate pair: send whole characters`)
		}
		data = data[i+12:]
	}
}

// escapedRune reads the \uXXXX that data starts with, or returns zero.
func escapedRune(data []byte) rune {
	if len(data) < 6 || data[0] != '\\' || data[1] != 'u' {
		return 0
	}
	r, _ := strconv.ParseUint(string(data[2:6]), 16, 16) // zero if it is malformed
	return rune(r)
}

// checkStrings finds a string in v that encoding/json has altered in writing encoded.
func checkStrings(v reflect.Value, encoded []byte) error {
	if bytes.Contains(encoded, []byte(`\ufffd`)) || bytes.Contains(encoded, []byte("\uFFFD")) {
		return findInvalidString(v)
	}
	return nil
}

func findInvalidString(v reflect.Value) error {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.IsValid() {
		return nil
	}
	methods := v
	if v.CanAddr() {
		methods = v.Addr()
	}
	if methods.CanInterface() {
		switch m := methods.Interface().(type) {
		case json.RawMessage, *json.RawMessage, *funcJob:
			return nil // written as it is
		case json.Marshaler:
			// encoding/json escapes U+FFFD only where it stands for invalid bytes.
			encoded, err := m.MarshalJSON()
			if bytes.Contains(bytes.ReplaceAll(encoded, []byte(`\\`), nil), []byte(`\ufffd`)) {
				return errNotUTF8
			}
			return err
		case encoding.TextMarshaler:
			if text, err := m.MarshalText(); err != nil || utf8.Valid(text) {
				return err
			}
			return errNotUTF8
		}
	}
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return errNotUTF8
		}
	case reflect.Struct:
		for _, f := range fieldsOf(v.Type()) {
			if err := findInvalidString(f.in(v)); err != nil {
				return atKey(f.name, err)
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			if err := findInvalidString(key); err != nil {
				return err
			}
			if err := findInvalidString(value); err != nil {
				return atKey(fmt.Sprint(key), err)
			}
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && v.Type().Elem() != reflect.TypeFor[byte](); i++ {
			if err := findInvalidString(v.Index(i)); err != nil {
				return atIndex(i, err)
			}
		}
	}
	return nil
}
