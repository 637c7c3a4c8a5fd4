package sqlite_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/sqlite"
)

func TestEachMessageOfASendKeepsItsOwnIDAndHeaders(t *testing.T) {
	ids := []string{"", "", "a", "a", "42", `"Zoë" \ 日本`, strings.Repeat("i", 255), strings.Repeat("j", 256)}
	headers := []map[string]string{nil, nil, {"k": "v"}, {"k": "é"}, {"k": strings.Repeat("h", 65_500)}, {"k": strings.Repeat("h", 66_000)}}
	bodies := []int{0, 1, 2000, 2001}
	for _, encoding := range []string{"UTF-8", "UTF-16"} {
		path, random := tempPath(t), rand.New(rand.NewPCG(1, 2))
		outsider(t, path, `PRAGMA encoding = '`+encoding+`'`, `CREATE TABLE customers (name TEXT)`)
		q := open(t, path, &sqlite.Options{Adopt: true, NoSync: true})
		messages := make([]queue.Message, 200)
		for i := range messages {
			messages[i] = queue.Message{
				ID: ids[random.IntN(len(ids))], Headers: headers[random.IntN(len(headers))],
				Body: bytes.Repeat([]byte{byte(i)}, bodies[random.IntN(len(bodies))]),
			}
		}
		sent := sendAll(t, q, messages...)
		for range 2 { // a release moves each job to the other table
			deliveries := receiveAll(t, q, queue.Request{})
			require.Equal(t, sent, idsOf(deliveries), encoding)
			for i, d := range deliveries {
				require.Equal(t, messages[i].Headers, d.Headers, encoding)
				require.Equal(t, string(messages[i].Body), string(d.Body), encoding)
			}
			settleAll(t, q, queue.Release, deliveries...)
		}
	}
}

func TestAChosenIDIsFoundWhereverItIsInALongQueue(t *testing.T) {
	path := tempPath(t)
	r, other := lookupRig{t, open(t, path, &sqlite.Options{NoSync: true})}, lookupRig{t, open(t, path, &sqlite.Options{Queue: "other"})}
	other.put(queue.Message{ID: "twin"})
	for send, count := range []int{3000, 3000, 9000, 3000} {
		messages := make([]queue.Message, count)
		for i := range messages {
			messages[i].ID = fmt.Sprint(send, "-", i)
		}
		messages[1] = queue.Message{ID: "twin", Body: fmt.Append(nil, send)}
		sendAll(t, r, messages...)
	}
	require.Equal(t, "0", string(r.is("twin", queue.Ready).Body))
	for _, id := range []string{"0-0", "1-2999", "2-4500", "3-2999", "twin"} {
		j := r.is(id, queue.Ready)
		r.lacks(fmt.Sprint(j.Enqueued.UnixMicro()))
		require.NoError(t, r.Cancel(t.Context(), id))
		r.lacks(id)
	}
	other.lacks("0-2")
	other.is("twin", queue.Ready)
	counts, err := r.Counts(t.Context())
	require.NoError(t, err)
	require.Equal(t, 18_000-8, *counts.Ready)
}
