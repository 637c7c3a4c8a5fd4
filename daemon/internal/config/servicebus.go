package config

import (
	"math"
	"time"

	"github.com/millrace/millrace/internal/core/units"
)

// readServiceBus reads how missing entities are created.
func (c *Config) readServiceBus(v value) error {
	e := &c.serviceBus.Entity
	return v.read(fields{
		"lock_duration":       into(&e.LockDuration, durationIn(5*time.Second, 5*time.Minute, "a duration from 5s to 5m")),
		"max_delivery_count":  into(&e.MaxDeliveryCount, count32),
		"ttl":                 into(&e.TTL, positive),
		"dead_letter_expired": into(&e.DeadLetterExpired, boolean),
		"max_size_mb":         into(&e.MaxSizeMB, count32),
		"partitioned":         into(&e.Partitioned, boolean),
		"duplicate_window":    into(&e.DuplicateWindow, durationIn(20*time.Second, 7*units.Day, "a duration from 20s to 7d")),
		"sessions":            into(&e.Sessions, boolean),
		"max_message_bytes":   into(&c.serviceBus.MaxMessageBytes, size),
	})
}

func count32(v value) (int32, error) {
	n, err := integer(1, math.MaxInt32)(v)
	return int32(n), err
}
