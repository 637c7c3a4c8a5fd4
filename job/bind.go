package job

import (
	"encoding/json"
	"reflect"

	"github.com/millrace/millrace/internal/core/jobfield"
)

// binder binds properties to one job type. It is encoding/json that sets every value; properties
// that it refuses are respelled by [convertLoose] and given to it again.
type binder struct {
	job   reflect.Type // as registered
	value reflect.Type // job, or what it points to
	// untyped reports that a property can land in an interface.
	untyped bool
	shape   *shape
}

// newBinder takes the job that a factory made, or nil if there is no factory.
func newBinder(job reflect.Type, made Job) *binder {
	value := job
	if job.Kind() == reflect.Pointer {
		value = job.Elem()
	}
	b := &binder{job: job, value: value, untyped: reachesInterface(value, map[reflect.Type]bool{}), shape: shapeOf(value)}
	b.shape.register(reflect.Indirect(reflect.ValueOf(made)), true)
	return b
}

// bind decodes properties over a copy of template, or over the zero job if that is nil.
func (b *binder) bind(template Job, properties []byte) (Job, error) {
	if template != nil && b.shape != nil && b.shape.hasDependency {
		if !json.Valid(properties) {
			return nil, errSyntax
		}
		made := reflect.Indirect(reflect.ValueOf(template))
		properties = b.shape.withoutDependencies(nil, &cursor{data: properties}, made, b.shape.decodesItself)
	}
	pointer, err := b.decode(template, properties)
	if err != nil {
		if !json.Valid(properties) {
			return nil, errSyntax
		}
		if jobfield.DecodesItself(b.value) {
			return nil, err
		}
		if properties, err = convertLoose(properties, b.value); err != nil {
			return nil, err
		}
		if pointer, err = b.decode(template, properties); err != nil {
			return nil, err
		}
	}
	if b.untyped && hasLongNumber(properties) {
		keepDigits(&cursor{data: properties}, pointer.Elem())
	}
	if b.job != b.value {
		return pointer.Interface().(Job), nil
	}
	return pointer.Elem().Interface().(Job), nil
}

func (b *binder) decode(template Job, properties []byte) (reflect.Value, error) {
	pointer := reflect.New(b.value)
	if template != nil {
		pointer.Elem().Set(reflect.Indirect(reflect.ValueOf(template)))
		detachContents(&cursor{data: properties}, pointer.Elem())
	}
	if err := json.Unmarshal(properties, pointer.Interface()); err != nil {
		return pointer, briefError{err}
	}
	return pointer, nil
}
