package job

import (
	"encoding"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/core/jobfield"
)

// maxLooseBytes is far more than any number, time or duration needs.
const maxLooseBytes = 1024

var (
	timeType     = reflect.TypeFor[time.Time]()
	durationType = reflect.TypeFor[time.Duration]()

	integerPattern = regexp.MustCompile(`^-?\d+$`)
	decimalPattern = regexp.MustCompile(`^([+-]?)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d{1,9}))?$`)
)

// convert returns the JSON for a t that means exactly what the loose value does.
func convert(value []byte, t reflect.Type) ([]byte, bool) {
	if value[0] == '{' || value[0] == '[' || value[0] == 'n' {
		return nil, false
	}
	text, isString := unquote(value)
	if !isString {
		text = value
	}
	takesText := reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) && t != timeType
	if takesText || t.Kind() == reflect.String && !jobfield.DecodesItself(t) {
		return appendQuoted(nil, string(text)), true
	}
	if len(text) > maxLooseBytes {
		return nil, false
	}
	tight, ok := convertScalar(strings.TrimSpace(string(text)), isString, t)
	return []byte(tight), ok
}

func convertScalar(text string, isString bool, t reflect.Type) (string, bool) {
	switch zero := reflect.Zero(t); {
	case t == timeType:
		at, ok := parseTime(text)
		return `"` + at.Format(time.RFC3339Nano) + `"`, ok && isString
	case t == durationType && isString:
		d, ok := parseDuration(text)
		return strconv.FormatInt(int64(d), 10), ok
	case jobfield.DecodesItself(t):
	case zero.CanInt(), zero.CanUint():
		return wholeNumber(text)
	case zero.CanFloat():
		return exactFloat(text, t.Bits())
	case t.Kind() == reflect.Bool:
		if n, ok := wholeNumber(text); ok {
			return strconv.FormatBool(n == "1"), n == "0" || n == "1"
		}
		text = strings.ToLower(text)
		return text, text == "true" || text == "false"
	}
	return "", false
}

// decimal is a number, exactly: digits, with no zero at either end, times ten to the exponent.
type decimal struct {
	sign, digits string
	exponent     int
}

func parseDecimal(text string) (decimal, bool) {
	parts := decimalPattern.FindStringSubmatch(text)
	if parts == nil || parts[2]+parts[3] == "" {
		return decimal{}, false
	}
	padded := strings.TrimLeft(parts[2]+parts[3], "0")
	digits := strings.TrimRight(padded, "0")
	if digits == "" {
		return decimal{}, true
	}
	exponent, _ := strconv.Atoi(parts[4]) // zero if there is none
	return decimal{strings.TrimPrefix(parts[1], "+"), digits, exponent - len(parts[3]) + len(padded) - len(digits)}, true
}

func wholeNumber(text string) (string, bool) {
	const maxDigits = 20 // of a uint64
	d, ok := parseDecimal(text)
	if !ok || d.exponent < 0 || d.exponent > maxDigits {
		return "", false
	}
	if d.digits == "" {
		return "0", true
	}
	return d.sign + d.digits + strings.Repeat("0", d.exponent), true
}

// exactFloat takes a number only if the float gives back every digit that was written.
func exactFloat(text string, bits int) (string, bool) {
	written, ok := parseDecimal(text)
	f, err := strconv.ParseFloat(text, bits)
	if !ok || err != nil {
		return "", false
	}
	tight := strconv.FormatFloat(f, 'e', -1, bits)
	shortest, _ := parseDecimal(tight)
	asLong, _ := parseDecimal(strconv.FormatFloat(f, 'e', len(written.digits)-1, bits))
	return tight, written == shortest || written == asLong
}
