package sqlite_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/queue/sqlite"
)

type driver interface {
	queue.Queue
	queue.Admin
}

// A job moves between tables as things happen to it. The memory queue has one list, so the two must
// agree on any sequence of calls. The last seeds use a queue whose number is too high for slots.
func TestAgreesWithTheMemoryQueue(t *testing.T) {
	t.Run("a new file", func(t *testing.T) { agree(t, tempPath(t)) })
	t.Run("version 1", func(t *testing.T) {
		path := version1(t)
		db := outsider(t, path, `DELETE FROM millrace_fresh`, `DELETE FROM millrace_jobs`)
		agree(t, path)
		require.Equal(t, 1, scalar(t, db, selectVersion))
	})
}

func agree(t *testing.T, path string) {
	sendAll(t, open(t, path, nil), queue.Message{Body: []byte("a neighbour's job")})
	for seed := range uint64(12) {
		if seed == 10 {
			outsider(t, path, `INSERT INTO millrace_queues (id, name) VALUES (2046, 'filler')`)
		}
		got := play(t, open(t, path, &sqlite.Options{Queue: fmt.Sprint("q", seed), NoSync: true}), seed)
		require.Equal(t, play(t, memory.New(), seed), got, "seed %d", seed)
	}
	require.Len(t, receiveAll(t, open(t, path, nil), queue.Request{}), 1)
}

// play makes seeded calls, and returns what it saw.
func play(t *testing.T, q driver, seed uint64) (seen []string) {
	random := rand.New(rand.NewPCG(seed, 1))
	var held []*queue.Delivery
	for step := range 150 {
		switch random.IntN(12) {
		case 0, 1, 2, 3:
			messages := make([]queue.Message, 1+random.IntN(4))
			for i := range messages {
				m := &messages[i]
				m.Body = fmt.Appendf(nil, "%03d.%d%s", step, i, strings.Repeat(" ", 3000*random.IntN(2)))
				switch random.IntN(8) {
				case 0:
					m.NotBefore = time.Now().Add(time.Hour)
				case 1:
					m.ID = "id-" + strconv.Itoa(step)
				case 2:
					m.Group = "g" + strconv.Itoa(step)
				}
			}
			sendAll(t, q, messages...)
		case 4, 5, 6:
			lease := []time.Duration{time.Hour, time.Hour, time.Millisecond}[random.IntN(3)]
			deliveries, err := q.Receive(t.Context(), queue.Request{Max: 1000, Lease: lease})
			require.NoError(t, err)
			slices.SortFunc(deliveries, func(a, b *queue.Delivery) int { return slices.Compare(a.Body, b.Body) })
			for _, d := range deliveries {
				seen = append(seen, fmt.Sprint(string(d.Body[:5]), len(d.Body), d.History))
			}
			if lease == time.Hour {
				held = append(held, deliveries...)
			} else if len(deliveries) > 0 {
				time.Sleep(2 * lease)
			}
		case 7:
			require.Equal(t, make([]error, len(held)/2), q.Extend(t.Context(), held[:len(held)/2]))
		case 8, 9, 10:
			settlements := make([]queue.Settlement, random.IntN(len(held)+1))
			for i := range settlements {
				action := []queue.Action{queue.Ack, queue.Ack, queue.Release, queue.Bury}[random.IntN(4)]
				settlements[i] = queue.Settlement{Delivery: held[i], Action: action, History: queue.History{Failures: random.IntN(3)}}
			}
			held = held[len(settlements):]
			require.Equal(t, make([]error, len(settlements)), q.Settle(t.Context(), settlements))
		case 11:
			n, err := queue.Redrive(t.Context(), q, queue.DeadFilter{})
			require.NoError(t, err)
			seen = append(seen, fmt.Sprint("redrove ", n))
			if random.IntN(4) == 0 {
				require.NoError(t, q.Purge(t.Context()))
				held = nil
			}
		}
		counts, err := q.Counts(t.Context())
		require.NoError(t, err)
		peeked, err := q.Peek(t.Context(), 1000)
		require.NoError(t, err)
		seen = append(seen, fmt.Sprint(step, *counts.Ready, *counts.Delayed, *counts.Running, *counts.Dead, len(peeked)))
	}
	return seen
}

func TestJobsComeInTheOrderInWhichTheyFellDue(t *testing.T) {
	q := open(t, tempPath(t), nil)
	var want []string
	for i := range 10 {
		m := queue.Message{}
		if i%3 == 1 {
			m.ID = fmt.Sprint("chosen-", i)
		}
		if i%4 == 1 {
			m.Group = fmt.Sprint("group-", i)
		}
		want = append(want, sendAll(t, q, m)...)
	}
	for i, id := range slices.Concat(want, want) {
		deliveries, err := q.Receive(t.Context(), queue.Request{Max: 1, Lease: time.Minute})
		require.NoError(t, err)
		require.Equal(t, id, deliveries[0].ID, "delivery %d", i)
		settleAll(t, q, queue.Release, deliveries...)
	}
}
