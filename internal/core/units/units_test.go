package units_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/core/units"
)

func TestDurationsAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "0s": 0, "250ms": 250 * time.Millisecond, "1.1s": 1100 * time.Millisecond, "3µs": 3 * time.Microsecond,
		"30 sec": 30 * time.Second, "5min": 5 * time.Minute, " 5 Minutes ": 5 * time.Minute, "5\u00a0m": 5 * time.Minute,
		"1h30m": 90 * time.Minute, "1 hour 30 mins": 90 * time.Minute, "+2H": 2 * time.Hour,
		".5d": 12 * time.Hour, "1d12h": 36 * time.Hour, "1w": 168 * time.Hour, "2 weeks 1 day": 360 * time.Hour,
	} {
		got, err := units.ParseDuration(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{
		"", "5", "s", "-5s", "1h30", "1 30s", "1,5h", "1M", "1mo", "1y", "5s!", "36501d", "36500d1s", "99999w", "9999999999999999999h",
	} {
		_, err := units.ParseDuration(text)
		require.Error(t, err, text)
	}
}

func TestRatesAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]float64{
		"2": 2, "2/s": 2, "2 / sec": 2, "120/m": 2, "120/min": 2, "120 per minute": 2, "1/500ms": 2, "600/5min": 2, "1800/Hour": 0.5, "604800/w": 1,
	} {
		got, err := units.ParseRate(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "0/s", "-1/s", "10/", "/s", "10/5", "10/0s", "1/M", "1 0/s", "1,5/s", "NaN/s", "1/s/s"} {
		_, err := units.ParseRate(text)
		require.Error(t, err, text)
	}
}
