package servicebus

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/queue"
)

func TestPartitions(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"RepeatedIDIsDropped": func(t *testing.T) {
			q := create(t, Options{Entity: Entity{Partitioned: true, Sessions: true, DuplicateWindow: time.Minute}})
			for i := range 3 {
				send(t, q, queue.Message{DedupID: "plain"}, queue.Message{DedupID: "expiring", Expires: time.Now().Add(time.Duration(i+1) * time.Hour)})
			}
			requireCounts(t, q, [3]int{2, 0, 0})
		},
		"ExpiredJobDoesNotTakeAnotherOfItsID": func(t *testing.T) {
			for _, partitioned := range []bool{false, true} {
				q := create(t, Options{Entity: Entity{Partitioned: partitioned, Sessions: true}})
				send(t, q, queue.Message{DedupID: "same", Expires: time.Now()}, queue.Message{DedupID: "same", Body: []byte("kept")})
				time.Sleep(1500 * time.Millisecond) // past the shortest native TTL
				for d := receive(t, q); string(d.Body) != "kept"; d = receive(t, q) {
					ack(t, q, d)
				}
			}
		},
		"WalkReachesEveryDeadLetter": func(t *testing.T) {
			q := create(t, Options{ConnectionString: broker(t), Entity: Entity{Partitioned: true}})
			buryMany(t, q, 40)
			assert.Len(t, dead(t, q), 40)
			redrive(t, open(t, q.target.path, Options{ConnectionString: as(t, "SendListen")}), 40)
			requireCounts(t, q, [3]int{40, 0, 0})
		},
		"WalkSaysWhatItMissed": func(t *testing.T) {
			q := create(t, Options{ConnectionString: broker(t), Entity: Entity{Partitioned: true}})
			buryMany(t, q, 3)
			inject(t, q.target.path, "stall&ms=60000")
			_, err := queue.PurgeDead(bounded(t), open(t, q.target.path, Options{ConnectionString: as(t, "Listen")}), queue.DeadFilter{})
			require.ErrorContains(t, err, "out of reach")
		},
		"WalkEndsThoughMoreArrive": func(t *testing.T) {
			q := create(t, Options{Entity: Entity{Partitioned: true}})
			buryMany(t, q, 20)
			n, err := q.WalkDead(bounded(t), queue.DeadFilter{}, func(queue.DeadLetter) queue.Fate {
				buryMany(t, q, 1)
				return queue.Discard
			})
			require.NoError(t, err)
			assert.Equal(t, 20, n)
		},
	})
}
