// Package jobfield tells a job's dependencies from its data, by their types.
//
//	if jobfield.IsDependency(field.Type) { /* no message can carry it */ }
package jobfield

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"time"
)

// DecodesItself reports whether encoding/json leaves reading a t to the value's own method.
func DecodesItself(t reflect.Type) bool {
	return has[json.Unmarshaler](t) || has[encoding.TextUnmarshaler](t)
}

// EncodesItself reports whether encoding/json leaves writing a t to the value's own method.
func EncodesItself(t reflect.Type) bool {
	return has[json.Marshaler](t) || has[encoding.TextMarshaler](t)
}

func has[Methods any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[Methods]())
}

// IsDependency reports whether JSON cannot carry a t: a func, a channel, an interface with methods,
// a pointer to a service such as a database or an HTTP client, or a collection of any of these.
func IsDependency(t reflect.Type) bool {
	for seen := []reflect.Type{}; !slices.Contains(seen, t) && !DecodesItself(t); seen, t = append(seen, t), t.Elem() {
		switch t.Kind() {
		case reflect.Pointer:
			if t.Elem().Kind() == reflect.Struct {
				return isService(t.Elem())
			}
		case reflect.Slice, reflect.Array, reflect.Map:
		case reflect.Interface:
			return t.NumMethod() > 0
		default:
			return isCode(t)
		}
	}
	return false
}

// isService reports whether a struct shows encoding/json none of its fields, or one that it refuses.
func isService(t reflect.Type) bool {
	shown := slices.DeleteFunc(ownFields(t), func(f reflect.StructField) bool { return !f.IsExported() || isSkipped(f) })
	refused := slices.ContainsFunc(shown, func(f reflect.StructField) bool { return isCode(f.Type) && !DecodesItself(f.Type) })
	return !DecodesItself(t) && t.NumField() > 0 && (len(shown) == 0 || refused)
}

func isCode(t reflect.Type) bool { return t.Kind() == reflect.Func || t.Kind() == reflect.Chan }

func isSkipped(f reflect.StructField) bool { return f.Tag.Get("json") == "-" }

// IsEmbeddedStruct reports whether f is a struct, or a pointer to one, whose fields are promoted.
func IsEmbeddedStruct(f reflect.StructField) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return f.Anonymous && t.Kind() == reflect.Struct
}

// ownFields lists a struct's fields, with those of each embedded struct in place of it.
func ownFields(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(reflect.VisibleFields(t), IsEmbeddedStruct)
}

// UnexportedData lists the fields of a struct for which [IsUnexportedData] holds.
func UnexportedData(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(ownFields(t), func(f reflect.StructField) bool { return !IsUnexportedData(f) })
}

// IsUnexportedData reports whether f looks like a property but for its first letter. A pointer does
// not, since it is as often a dependency.
func IsUnexportedData(f reflect.StructField) bool {
	return !f.IsExported() && !isSkipped(f) && !isLock(f.PkgPath) && f.Type.Kind() != reflect.Pointer && IsData(f.Type)
}

// IsData reports whether a t is made of nothing but numbers, text, times and untyped values.
func IsData(t reflect.Type) bool { return isData(t, map[reflect.Type]bool{}) }

func isData(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] || t == reflect.TypeFor[time.Time]() {
		return true
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return isData(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if isLock(f.PkgPath) || !isData(f.Type, seen) {
				return false
			}
		}
		return true
	}
	return !IsDependency(t)
}

func isLock(pkgPath string) bool { return pkgPath == "sync" || pkgPath == "sync/atomic" }

// HoldsDependency reports whether a dependency is set in the struct v, which shows that a factory
// or a constructor made it. Its unexported data is then probably their settings.
func HoldsDependency(v reflect.Value) bool {
	return slices.ContainsFunc(ownFields(v.Type()), func(f reflect.StructField) bool {
		value, err := v.FieldByIndexErr(f.Index)
		return err == nil && !value.IsZero() && (IsDependency(f.Type) || !f.IsExported() && !IsUnexportedData(f))
	})
}

// PointsToData reports whether v is an interface that holds a pointer to data, and not to a service.
// encoding/json reads into such a value, which is how a factory chooses a property's type.
func PointsToData(v reflect.Value) bool {
	if v.Kind() != reflect.Interface || v.Elem().Kind() != reflect.Pointer || v.Elem().IsNil() || IsDependency(v.Elem().Type()) {
		return false
	}
	held := v.Elem().Elem()
	return held.Kind() != reflect.Struct || DecodesItself(held.Type()) || !HoldsDependency(held)
}

// IsEmpty reports whether v is invalid, zero or a collection of nothing.
func IsEmpty(v reflect.Value) bool {
	return !v.IsValid() || v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

// Open returns the addressable v without the limits that reflect puts on an unexported field.
func Open(v reflect.Value) reflect.Value {
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}
