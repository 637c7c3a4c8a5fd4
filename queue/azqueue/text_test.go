package azqueue

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/internal/core/relay"
	"github.com/millrace/millrace/queue"
)

func TestVersion1WrapperIsRead(t *testing.T) {
	const stored = "millrace:v=1&f=3&id=42&nb=1798884000000\ntenant=a+b\n" + hello
	for _, text := range []string{stored, b64(stored)} {
		c := parseText(text)
		assert.Equal(t, queue.Message{
			ID: "42", Body: []byte(hello), Headers: map[string]string{"tenant": "a b"},
			NotBefore: time.UnixMilli(1798884000000), History: queue.History{Failures: 3},
		}, c.message("service-id", time.Time{}))
		assert.Equal(t, text, c.text())
	}
}

func TestForeignTextIsKeptExactly(t *testing.T) {
	for _, text := range []string{
		"", hello, b64(hello), " " + b64(hello), b64(hello) + "\r\n", "QR==", "abcd",
		"millrace:v=2\n\n" + hello, b64("millrace:v=1&f=x\n\n" + hello), "millrace:v=1\n" + hello,
	} {
		c := parseText(text)
		assert.Nil(t, c.envelope, "%q", text)
		assert.Equal(t, text, c.text())
	}
}

// Whatever Send accepts must come back the same, and still fit once it has died.
func TestAnAcceptedMessageAlwaysHasRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := &Queue{plainText: rapid.Bool().Draw(t, "plain")}
		unit := rapid.SampledFrom([]string{"x", "{", `"`, "é", "\x00", "\xff", "\r"}).Draw(t, "unit")
		m := queue.Message{
			ID:      rapid.StringN(0, 128, -1).Draw(t, "id"),
			Headers: rapid.MapOfN(rapid.String(), rapid.String(), 1, 3).Draw(t, "headers"),
			Body:    []byte(strings.Repeat(unit, maxTextBytes)),
		}
		for low, high := 0, len(m.Body); low < high; { // shrink to the largest body that is accepted
			middle := (low + high + 1) / 2
			if m.Body = m.Body[:middle]; q.Size(&m) <= maxTextBytes {
				low = middle
			} else {
				high = middle - 1
			}
			m.Body = m.Body[:low]
		}
		c, _ := q.prepare(&m)
		if m.ID == "" {
			m.ID = "0b6f3c0e-5b1e-4d53-9a55-3d1c6f1e7a10"
		}
		require.True(t, relay.HasRoom(&m, c.room()))

		e := envelope.For(&queue.Settlement{
			Delivery: &queue.Delivery{Message: m}, Action: queue.Bury, History: queue.History{Failures: 1e9, Bounces: 1e9, LostLeases: 1e9},
			Cause: queue.Cause{Job: "Resize", Class: queue.FailedJob, Reason: strings.Repeat("too big ", 1000)},
		})
		text := (&receipt{content: c}).rewrapped(e)
		require.LessOrEqual(t, len(text), maxTextBytes)
		require.True(t, relay.IsXMLText([]byte(text)))
		got := parseText(text)
		require.Equal(t, m.Body, got.body)
		require.Equal(t, m.Headers, got.headers)
		require.Equal(t, "Resize", got.envelope.Job)
		require.Greater(t, len(got.envelope.Reason), 100)
	})
}
