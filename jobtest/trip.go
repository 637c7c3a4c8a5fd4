package jobtest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/millrace/millrace/internal/core/jobfield"
	"github.com/millrace/millrace/job"
)

// lostData returns the path of the first data of the sent job that the arrived one lacks, or nothing.
func lostData(sent, arrived job.Job) string {
	want, got := reflect.Indirect(reflect.ValueOf(sent)), reflect.Indirect(reflect.ValueOf(arrived))
	if want.Type() != got.Type() {
		return "" // a descriptor or a function has no fields to compare
	}
	return lost(job.Name(sent), want, got)
}

func requireNoLoss(t TB, path string) {
	t.Helper()
	if path != "" {
		t.Fatalf(`%s does not survive the queue, which carries only what encoding/json writes and reads back: export the field, or tag it json:"-" if it is no data`, path)
	}
}

// unsentData is [lostData] without a registry. A job that holds a dependency passes, as only its
// factory could tell which of its fields are set again.
func unsentData(sent job.Job, properties []byte) string {
	want := reflect.Indirect(reflect.ValueOf(sent))
	if want.Kind() != reflect.Struct || want.Type() == reflect.TypeFor[job.Descriptor]() || jobfield.HoldsDependency(want) {
		return ""
	}
	arrived := reflect.New(want.Type()).Interface().(job.Job)
	if decode(properties, arrived) != nil || job.Name(arrived) != job.Name(sent) {
		return "" // the type is only written, or a field goes into its name
	}
	return lostData(sent, arrived)
}

// lost returns the path of the first data in sent that got lacks, or nothing. The two have one type.
// What was sent empty is never lost, as a factory may give it a default.
func lost(path string, sent, got reflect.Value) string {
	if jobfield.IsEmpty(sent) {
		return ""
	}
	t := sent.Type()
	if !got.IsValid() {
		got = reflect.Zero(t)
	}
	sent, got = addressable(sent), addressable(got)
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[json.Number]():
		if !sameNumber(sent.String(), got.String()) {
			return path
		}
	case jobfield.EncodesItself(t) || jobfield.DecodesItself(t):
		// Its fields may differ in equal values, as a time's do, so the two are compared as JSON.
		return lost(path, reread(sent, anyType), reread(got, anyType))
	case jobfield.IsDependency(t) && (kind == reflect.Interface || kind == reflect.Func || kind == reflect.Chan):
	case kind == reflect.Pointer:
		if !jobfield.IsDependency(t) || jobfield.IsEmpty(got.Elem()) && jobfield.IsData(t) {
			return lost(path, sent.Elem(), got.Elem())
		}
	case kind == reflect.Interface:
		// An int arrives as a float64 and a struct as a map, so got is read back into what was sent.
		if back := reread(got, sent.Elem().Type()); back.IsValid() {
			return lost(path, sent.Elem(), back)
		}
	case kind == reflect.Struct:
		return lostField(path, sent, got)
	case kind == reflect.Map || kind == reflect.Slice || kind == reflect.Array:
		return lostElement(path, sent, got)
	case !sent.Equal(got):
		return path
	}
	return ""
}

func lostField(path string, sent, got reflect.Value) (first string) {
	for f := range sent.Type().Fields() {
		want, have := jobfield.Open(sent.FieldByIndex(f.Index)), jobfield.Open(got.FieldByIndex(f.Index))
		switch {
		case f.Tag.Get("json") == "-" || jobfield.IsEmpty(want):
		case f.IsExported() || jobfield.IsEmbeddedStruct(f):
			first = cmp.Or(first, lost(path+"."+f.Name, want, have))
		case lostUnexported(f, sent, want, have):
			first = cmp.Or(first, path+"."+f.Name)
		}
	}
	return first
}

// lostUnexported reports whether the unexported field f of the struct sent is lost. Whatever it has on arrival comes from a factory.
func lostUnexported(f reflect.StructField, sent, want, have reflect.Value) bool {
	switch {
	case f.Type.Kind() == reflect.Pointer:
		return have.IsNil() && jobfield.IsData(f.Type) && !want.Elem().IsZero()
	case !jobfield.IsUnexportedData(f):
		return false
	case jobfield.HoldsDependency(sent): // the factory may well have other settings than the test
		return jobfield.IsEmpty(have)
	}
	return !reflect.DeepEqual(want.Interface(), have.Interface())
}

func lostElement(path string, sent, got reflect.Value) string {
	if sent.Type().Elem() == reflect.TypeFor[byte]() && reflect.DeepEqual(sent.Interface(), got.Interface()) {
		return "" // comparing a large payload byte by byte would be slow
	}
	for key, want := range sent.Seq2() {
		var have reflect.Value
		if sent.Kind() == reflect.Map {
			if have = got.MapIndex(key); jobfield.EncodesItself(key.Type()) && !have.IsValid() {
				continue // a time, for one, arrives as an equal key that is not the same
			}
		} else if i := int(key.Int()); i < got.Len() {
			have = got.Index(i)
		}
		if found := lost(fmt.Sprintf("%s[%v]", path, key), want, have); found != "" {
			return found
		}
	}
	return ""
}

// sameNumber ignores the spelling. It allows for the rounding of a number that lands in an any.
func sameNumber(a, b string) bool {
	x, _ := json.Number(a).Float64() // one that is out of range is infinite on both sides
	y, _ := json.Number(b).Float64()
	return x == y
}

var anyType = reflect.TypeFor[any]()

// reread returns the t that v's JSON makes, or the zero Value if it makes none.
func reread(v reflect.Value, t reflect.Type) reflect.Value {
	text, err := json.Marshal(v.Addr().Interface())
	result := reflect.New(t)
	if err != nil || decode(text, result.Interface()) != nil {
		return reflect.Value{}
	}
	return result.Elem()
}

// decode is json.Unmarshal, but keeps every digit of a number.
func decode(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

func addressable(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}
