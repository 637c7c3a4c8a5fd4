package relay

import (
	"time"
)

// Linger is how long a receive may go on once its caller has gone. One that is cut off still hides
// the messages it took, so one that is about to be answered is worth waiting for.
const Linger = 3 * time.Second

// Seconds returns d, at most limit, in whole seconds. It rounds up, since zero means "now" or
// "the queue's default".
func Seconds(d, limit time.Duration) int32 {
	return int32((max(min(d, limit), 0) + time.Second - 1) / time.Second)
}
