// Package units reads durations and rates as people write them.
//
//	wait, err := units.ParseDuration("1h 30min")
//	perSecond, err := units.ParseRate("10/min")
package units

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// Day is always 24 hours.
	Day = 24 * time.Hour
	// Longest is the longest duration, about a century.
	Longest = 36500 * Day
)

var (
	errDuration = errors.New("it must be a duration with a unit, such as 30s, 5m or 2d")
	errRate     = errors.New("it must be a rate such as 10/s, 100/m or 1/5s")

	term = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)[\s\p{Zs}]*(\pL+)[\s\p{Zs}]*`)
	per  = regexp.MustCompile(`/|(?i)\bper\b`)
)

// units are each a number of one of the units of [time.ParseDuration], which keeps fractions exact.
// Months and years have no one length, and are left out.
var units = []struct {
	base  string
	times time.Duration
	names []string
}{
	{"ns", 1, []string{"ns"}},
	{"us", 1, []string{"us", "µs", "μs"}},
	{"ms", 1, []string{"ms", "msec", "msecs", "millisecond", "milliseconds"}},
	{"s", 1, []string{"s", "sec", "secs", "second", "seconds"}},
	{"m", 1, []string{"m", "min", "mins", "minute", "minutes"}},
	{"h", 1, []string{"h", "hr", "hrs", "hour", "hours"}},
	{"h", 24, []string{"d", "day", "days"}},
	{"h", 7 * 24, []string{"w", "wk", "wks", "week", "weeks"}},
}

// ParseDuration reads numbers with units, as in 90s, 5min, 1d12h or "2 weeks", or a bare 0. It
// refuses a negative duration, and one over [Longest].
func ParseDuration(text string) (time.Duration, error) {
	text = strings.TrimPrefix(strings.TrimSpace(text), "+")
	if text == "0" {
		return 0, nil
	}
	var total time.Duration
	for {
		parts := term.FindStringSubmatch(text)
		if parts == nil {
			return 0, errDuration
		}
		d, ok := measure(parts[1], parts[2])
		if total += d; !ok || total > Longest {
			return 0, errDuration
		}
		if text = text[len(parts[0]):]; text == "" {
			return total, nil
		}
	}
}

func measure(number, name string) (time.Duration, bool) {
	if name == "M" {
		return 0, false // it means months as often as minutes
	}
	for _, unit := range units {
		if slices.Contains(unit.names, strings.ToLower(name)) {
			d, err := time.ParseDuration(number + unit.base)
			return d * unit.times, err == nil && d <= Longest/unit.times
		}
	}
	return 0, false
}

// ParseRate reads 10/s, 100/min, 1/5s, "10 per hour" or 10, and returns the number per second.
func ParseRate(text string) (float64, error) {
	parts := append(per.Split(text, 2), "s")
	n, errNumber := strconv.ParseFloat(strings.TrimSpace(parts[0]), 64)
	period, errPeriod := ParseDuration(parts[1])
	if errPeriod != nil && !strings.ContainsAny(parts[1], "0123456789") {
		period, errPeriod = ParseDuration("1" + parts[1])
	}
	if perSecond := n / period.Seconds(); errNumber == nil && errPeriod == nil && perSecond >= 1e-8 && perSecond <= 1e9 {
		return perSecond, nil
	}
	return 0, errRate
}
