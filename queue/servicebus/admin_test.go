package servicebus

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/queue"
)

func buryMany(t *testing.T, q *Queue, n int) {
	t.Helper()
	send(t, q, make([]queue.Message, n)...)
	for n > 0 {
		deliveries, err := q.Receive(bounded(t), queue.Request{Max: n, Wait: patience})
		require.NoError(t, err)
		for _, d := range deliveries {
			bury(t, q, d)
		}
		n -= len(deliveries)
	}
}

// hiddenDead counts five dead letters where a peek shows two.
type hiddenDead struct{ policy.Transporter }

func (h hiddenDead) Do(request *http.Request) (*http.Response, error) {
	response, err := h.Transporter.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	response.Body = io.NopCloser(strings.NewReader(strings.Replace(string(body), "DeadLetterMessageCount>2<", "DeadLetterMessageCount>5<", 1)))
	return response, err
}

func check(t *testing.T, q *Queue) string {
	t.Helper()
	warnings, err := q.Check(bounded(t))
	require.NoError(t, err)
	return strings.Join(warnings, "\n")
}

func TestDeadLetters(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"ReasonIsNativeAndShortened": func(t *testing.T) {
			q := create(t, Options{})
			send(t, q, text("job"))
			cause := queue.Cause{Job: "A", Class: queue.FailedJob, Reason: "x" + strings.Repeat("é", 40000)}
			require.NoError(t, trySettle(t, q, queue.Settlement{Delivery: receive(t, q), Action: queue.Bury, Cause: cause}))
			receiver, err := sdk(t).NewReceiverForQueue(q.target.path, &azservicebus.ReceiverOptions{SubQueue: azservicebus.SubQueueDeadLetter})
			require.NoError(t, err)
			letters, err := peek(bounded(t), receiver, 0, 1)
			require.NoError(t, err)
			assert.Equal(t, "failed-job", *letters[0].DeadLetterReason)
			assert.Equal(t, cause.Reason[:maxReasonBytes-1], *letters[0].DeadLetterErrorDescription)
		},
		"MadeByTheService": func(t *testing.T) {
			q := create(t, Options{Entity: Entity{LockDuration: minLockDuration, MaxDeliveryCount: 1, DeadLetterExpired: true}})
			ids := send(t, q, text(`{"Job":"A","Properties":{}}`), queue.Message{Body: []byte("expired"), Expires: time.Now()})
			receive(t, q)
			time.Sleep(1500 * time.Millisecond) // past the shortest native TTL
			for len(dead(t, q)) < 2 {
				requireNothing(t, q)
			}
			reasons := map[string]string{}
			for _, letter := range dead(t, q) {
				assert.Equal(t, queue.External, letter.Class)
				assert.Empty(t, letter.Headers)
				reasons[letter.ID], _, _ = strings.Cut(letter.Reason, ":")
			}
			assert.Equal(t, map[string]string{ids[0]: "MaxDeliveryCountExceeded", ids[1]: "TTLExpiredException"}, reasons)

			n, err := queue.Redrive(bounded(t), q, queue.DeadFilter{Job: "A"})
			require.NoError(t, err)
			assert.Equal(t, 1, n)
			redrive(t, q, 1)
			for range 2 {
				d := receive(t, q)
				assert.Contains(t, ids, d.ID)
				assert.Zero(t, d.Expires)
				assert.Nil(t, raw(d).DeadLetterReason)
				ack(t, q, d)
			}
		},
		"WalkEndsThoughMoreArrive": func(t *testing.T) {
			q := create(t, Options{})
			buryMany(t, q, 150)
			n, err := q.WalkDead(bounded(t), queue.DeadFilter{}, func(queue.DeadLetter) queue.Fate {
				buryMany(t, q, 1)
				return queue.Discard
			})
			require.NoError(t, err)
			assert.Equal(t, 150, n)
			requireCounts(t, q, [3]int{0, 0, 150})
		},
		"SlowWalkKeepsItsLocks": func(t *testing.T) {
			q := create(t, Options{Entity: Entity{LockDuration: minLockDuration}})
			buryMany(t, q, 3)
			n, err := q.WalkDead(bounded(t), queue.DeadFilter{}, func(queue.DeadLetter) queue.Fate {
				time.Sleep(minLockDuration * 2 / 3)
				return queue.Revive
			})
			require.NoError(t, err)
			assert.Equal(t, 3, n)
			requireCounts(t, q, [3]int{3, 0, 0})
		},
		"LockedByAnotherReader": func(t *testing.T) {
			q := create(t, Options{})
			buryMany(t, q, 3)
			receiver, err := sdk(t).NewReceiverForQueue(q.target.path, &azservicebus.ReceiverOptions{SubQueue: azservicebus.SubQueueDeadLetter})
			require.NoError(t, err)
			_, err = receiver.ReceiveMessages(bounded(t), 1, nil)
			require.NoError(t, err)
			n, err := queue.Redrive(bounded(t), q, queue.DeadFilter{})
			assert.ErrorContains(t, err, "at least 1 dead letters were out of reach")
			assert.Equal(t, 2, n)
		},
		"PartitionsThatWereNotShownAreReported": func(t *testing.T) {
			q := create(t, Options{ConnectionString: broker(t), Entity: Entity{Partitioned: true}})
			buryMany(t, q, 2)
			assert.Len(t, dead(t, q), 2)
			manager := managerThrough(t, func(next policy.Transporter) policy.Transporter { return hiddenDead{next} })
			n, err := queue.Redrive(bounded(t), open(t, q.target.path, Options{Admin: manager}), queue.DeadFilter{})
			assert.ErrorContains(t, err, "at least 3 ")
			assert.Equal(t, 2, n)
		},
		"RefusedRedriveKeepsTheLetter": func(t *testing.T) {
			q := create(t, Options{})
			buryMany(t, q, 2)
			_, err := queue.Redrive(bounded(t), open(t, q.target.path, Options{ConnectionString: as(t, "Listen")}), queue.DeadFilter{})
			requireRefusal(t, err, "Send")
			redrive(t, q, 2)
		},
	})
}

func TestCheck(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"OurOwnEntitiesPass": func(t *testing.T) {
			for _, options := range []Options{{}, {Subscription: "a"}, {Subscription: "a", Entity: Entity{Sessions: true, LockDuration: time.Minute}}} {
				assert.Empty(t, check(t, create(t, options)))
			}
		},
		"RisksAndDifferences": func(t *testing.T) {
			name := create(t, Options{Entity: Entity{MaxDeliveryCount: 10, TTL: time.Hour}}).target.path
			warnings := check(t, open(t, name, Options{Entity: Entity{LockDuration: 2 * time.Minute, DuplicateWindow: time.Minute}}))
			for _, want := range []string{"after 10 deliveries", "has waited 1h0m0s", "lock duration 1m0s where the options say 2m0s", "duplicate window 0s"} {
				assert.Contains(t, warnings, want)
			}
		},
		"TopicWithoutSubscriptions": func(t *testing.T) {
			assert.Contains(t, check(t, create(t, Options{Topic: true})), "no subscriptions")
		},
		"Rights": func(t *testing.T) {
			name := create(t, Options{}).target.path
			for rule, want := range map[string]string{"Send": "cannot run a worker", "SendListen": "without the Manage right"} {
				assert.Contains(t, check(t, open(t, name, Options{ConnectionString: as(t, rule)})), want)
			}
			_, err := open(t, name, Options{ConnectionString: as(t, "Listen")}).Check(bounded(t))
			requireRefusal(t, err, "'Send' claim")
		},
	})
}
