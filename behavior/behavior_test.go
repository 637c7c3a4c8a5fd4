package behavior_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/strategy"
)

func TestThresholdAndDelay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		threshold, retries := rapid.IntRange(0, 12).Draw(t, "threshold"), rapid.IntRange(0, 12).Draw(t, "retries")
		then := behavior.Action(rapid.IntRange(0, 3).Draw(t, "then"))
		delay := strategy.Linear(retries, time.Second)
		for _, count := range []int{1, max(threshold-1, 1), max(threshold, 1), threshold + 1, math.MaxInt} {
			c := behavior.Case{Count: count}
			want := behavior.Decision{Action: behavior.ActionRequeue, Delay: time.Duration(min(count, retries)) * time.Second}
			require.Equal(t, want, behavior.Requeue(delay).Decide(c))
			if count >= threshold && then != behavior.ActionRequeue {
				want = behavior.Decision{Action: then}
			}
			require.Equal(t, want, behavior.RequeueUntil(threshold, then, delay).Decide(c))
		}
	})
}

func TestNilDelayIsTheDefault(t *testing.T) {
	for _, b := range []behavior.Behavior{behavior.Requeue(nil), behavior.RequeueUntil(1000, behavior.ActionDeadLetter, nil)} {
		for count, longest := range map[int]time.Duration{1: 2 * time.Second, 2: 4 * time.Second, 9: 512 * time.Second, 999: 512 * time.Second} {
			delay := b.Decide(behavior.Case{Count: count}).Delay
			assert.GreaterOrEqual(t, delay, longest/2)
			assert.LessOrEqual(t, delay, longest)
		}
	}
	assert.Equal(t, behavior.Decision{Action: behavior.ActionRequeue}, behavior.Requeue(strategy.None()).Decide(behavior.Case{Count: 7}))
}

// delays returns what b waits before it dead-letters.
func delays(t *testing.T, b behavior.Behavior) (each []time.Duration, total time.Duration) {
	for count := 1; ; count++ {
		require.Less(t, count, 100)
		decision := b.Decide(behavior.Case{Count: count})
		if decision.Action != behavior.ActionRequeue {
			require.Equal(t, behavior.ActionDeadLetter, decision.Action)
			return each, total
		}
		each, total = append(each, decision.Delay), total+decision.Delay
	}
}

func TestDefaults(t *testing.T) {
	each, _ := delays(t, behavior.DefaultBadMessage())
	assert.Empty(t, each)

	each, total := delays(t, behavior.DefaultUnknownJob())
	assert.Len(t, each, 35)
	assert.Equal(t, time.Second, each[0])
	assert.IsNonDecreasing(t, each)
	assert.InDelta(t, 24, total.Hours(), 0.5)

	each, _ = delays(t, behavior.DefaultFailedJob())
	assert.Len(t, each, 9)
	for i, delay := range each {
		assert.GreaterOrEqual(t, delay, time.Second<<i)
		assert.LessOrEqual(t, delay, 2*time.Second<<i)
	}
	again, _ := delays(t, behavior.DefaultFailedJob())
	assert.NotEqual(t, each, again, "the delays are jittered")
}
