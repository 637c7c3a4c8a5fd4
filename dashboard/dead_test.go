package dashboard

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/admin"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
)

func letterAddress(key letterKey) string {
	return "/letter?" + url.Values{"queue": {"q"}, "id": {key.ID}, "died": {key.Died}}.Encode()
}

func TestGroupsFiltersAndPages(t *testing.T) {
	eachDriver(t, func(t *testing.T, q driver) {
		bury(t, q, distinct(30)...)
		bury(t, q, slices.Repeat([]queue.DeadLetter{failed("Mail", "Boîte pleine")}, 27)...)
		bury(t, q, queue.DeadLetter{Cause: queue.Cause{Class: queue.BadMessage}})
		d := open(t, q, Options{})

		all := get[groupList](t, d, "/groups?queue=q")
		assert.Equal(t, []int{58, 32, pageSize, 27}, []int{all.Letters, all.Total, len(all.Groups), all.Groups[0].Letters})
		assert.Equal(t, []string{"Charge", "Mail"}, all.Jobs)
		reasons := map[string]bool{}
		for _, g := range append(get[groupList](t, d, "/groups?queue=q&offset=9999").Groups, all.Groups...) {
			reasons[g.Reason] = true
		}
		assert.Len(t, reasons, 32, "two pages hold every group")

		for query, want := range map[string]int{"job=Charge": 30, "class=bad-message": 1, "text=+BO%C3%8ETE": 27, "text=mai": 27, "text=%25": 0, "job=Mail&text=order": 0} {
			assert.Equal(t, want, get[groupList](t, d, "/groups?queue=q&"+query).Letters, query)
		}
		first := get[letterList](t, d, "/letters?queue=q&offset=-4").Letters[0]
		assert.Equal(t, queue.BadMessage, first.Class, "the latest comes first")
		for query, want := range map[string][2]int{
			"": {58, 25}, "offset=50": {58, 8}, "offset=500": {58, 8}, "job=Mail&offset=25": {27, 2}, "class=bad-message": {1, 1},
			"group=" + all.Groups[0].Key: {27, 25}, "id=+" + first.Key.ID: {1, 1}, "id=none": {0, 0},
		} {
			// A dashboard that has not given out the group's key must know it too.
			list := get[letterList](t, open(t, q, Options{}), "/letters?queue=q&"+query)
			assert.Equal(t, want, [2]int{list.Total, len(list.Letters)}, query)
		}
		for _, target := range []string{"/letters?queue=q&group=none", "/letter?queue=q&id=none", "/groups?queue=none"} {
			assert.Equal(t, 404, serve(d, request("GET", target, "")).Code, target)
		}
	})
}

func TestTheLargestGroupLeadsAmongThousands(t *testing.T) {
	q := openSQLite(t)
	bury(t, q, append(distinct(3*maxGroups), failed("Zip", "late"), failed("Zip", "late"))...)
	list := get[groupList](t, open(t, q, Options{}), "/groups?queue=q")
	assert.Equal(t, []int{3*maxGroups + 1, maxGroups}, []int{list.AllGroups, list.Total})
	assert.Equal(t, "Zip", list.Groups[0].Job)
}

func TestNoAnswerHoldsAQuery(t *testing.T) {
	eachDriver(t, func(t *testing.T, q driver) {
		const link = "https://store.example/c/b?sv=1&k=SECRET"
		l := failed("Fetch", `Get "`+link+`": timeout`)
		l.Headers = map[string]string{"$attachment.sas.uri": link, "mine": "see " + link}
		l.Body = []byte(`{"Job":"Fetch","Properties":{"From":"` + link + `"}}`)
		bury(t, q, l)
		d := open(t, q, Options{})
		key := get[letterList](t, d, "/letters?queue=q").Letters[0].Key
		for _, target := range []string{"/groups?queue=q", "/letters?queue=q", letterAddress(key)} {
			answer := serve(d, request("GET", target, "")).Body.String()
			assert.Contains(t, answer, "https://store.example/c/b?…")
			assert.NotContains(t, answer, "SECRET")
		}
		assert.Zero(t, get[groupList](t, d, "/groups?queue=q&text=secre").Letters)
		group := get[groupList](t, d, "/groups?queue=q&text="+url.QueryEscape(`c/b?…": timeout`)).Groups[0]

		assert.Equal(t, 1, runBulk(t, d, bulkForm{Action: "redrive", Group: group.Key, Before: time.Now()}).Done)
		back, err := q.Peek(t.Context(), 1)
		require.NoError(t, err)
		assert.Equal(t, l.Body, back[0].Body)
		assert.Equal(t, l.Headers, back[0].Headers)
	})
}

func TestShowBody(t *testing.T) {
	const properties = `{"N":9223372036854775807}`
	const descriptor = `{"Job":"A","Properties":` + properties + `}`
	long := `{"Job":"A","Properties":{"S":"` + strings.Repeat("x", 1<<20) + `"}}`
	zip := func(text string) string {
		var out bytes.Buffer
		w := gzip.NewWriter(&out)
		fmt.Fprint(w, text)
		require.NoError(t, w.Close())
		return out.String()
	}
	for _, c := range []struct{ raw, form, text string }{
		{descriptor, "properties", properties},
		{base64.StdEncoding.EncodeToString([]byte(zip(descriptor))), "properties", properties},
		{`{"Job":`, "text", `{"Job":`},
		{"hello, world", "text", "hello, world"},
		{"", "text", ""},
		{"\xff\x00\x01", "none", ""},
		{long, "start", long[:maxShown]},
		{zip(long), "none", ""},
	} {
		got := showBody(admin.New(memory.New()), &queue.Message{Body: []byte(c.raw)})
		assert.Equal(t, []string{c.form, c.text}, []string{got.Form, got.Text})
		assert.Equal(t, len(c.raw), got.Bytes)
	}
}

func TestBulkTakesOnlyWhatWasChosen(t *testing.T) {
	eachDriver(t, func(t *testing.T, q driver) {
		twin := failed("Twin", "same ID")
		twin.ID = "one"
		bury(t, q, twin, failed("", ""), failed("Mail", ""), failed("Mail", "full"))
		time.Sleep(time.Millisecond) // so that the twins' times differ
		bury(t, q, twin)
		d := open(t, q, Options{})
		groups := get[groupList](t, d, "/groups?queue=q")

		twins := get[letterList](t, d, "/letters?queue=q&id=one").Letters
		require.Len(t, twins, 2)
		assert.Equal(t, 1, runBulk(t, d, bulkForm{Action: "delete", Letters: []letterKey{twins[0].Key}}).Done)
		assert.Equal(t, twins[1:], get[letterList](t, d, "/letters?queue=q&id=one").Letters)

		nameless := groups.Groups[slices.IndexFunc(groups.Groups, func(g group) bool { return g.Job == "" })]
		assert.Equal(t, 1, get[letterList](t, d, "/letters?queue=q&group="+nameless.Key).Total)
		assert.Equal(t, 1, runBulk(t, d, bulkForm{Action: "delete", Group: nameless.Key, Before: groups.AsOf}).Done)
		assert.Equal(t, 1, runBulk(t, d, bulkForm{Action: "delete", search: search{Text: "FULL"}, Before: groups.AsOf}).Done)

		bury(t, q, failed("Mail", "nobody has seen this one"))
		assert.Equal(t, 2, runBulk(t, d, bulkForm{Action: "redrive", Before: groups.AsOf}).Done)
		ready, dead := counts(t, q)
		assert.Equal(t, [2]int{2, 1}, [2]int{ready, dead})

		for _, body := range []string{
			`{"queue":"q","action":"delete"}`, `{"queue":"q","action":"delete","letters":[]}`, `{"queue":"q","action":"drop","before":"2999-01-01T00:00:00Z"}`,
			`{"queue":"q","action":"delete","before":"2999-01-01T00:00:00Z","jobs":"Other"}`,
		} {
			assert.Equal(t, 400, serve(d, request("POST", "/bulk", body)).Code, body)
		}
	})
}

func TestBulkRunsAloneAndStops(t *testing.T) {
	q := &watched{driver: openSQLite(t)}
	bury(t, q, distinct(100)...)
	d := open(t, q, Options{})
	resume := q.pauseAt(t, 10)
	form := bulkForm{Queue: "q", Action: "redrive", Before: time.Now()}
	started := result[progress](t, post(t, d, "/bulk", form))
	require.Eventually(t, func() bool { return get[state](t, d, "/state").Queues[0].Bulk.Done == 10 }, eventually, time.Millisecond)
	assert.Equal(t, 409, post(t, d, "/bulk", form).Code)
	assert.Equal(t, 409, serve(d, request("GET", "/groups?queue=q", "")).Code)
	assert.False(t, result[progress](t, post(t, d, "/stop-bulk", map[string]string{"queue": "q", "id": "an earlier one"})).Stopped)
	post(t, d, "/stop-bulk", map[string]string{"queue": "q", "id": started.ID})
	resume()
	assert.Equal(t, progress{ID: started.ID, Action: "redrive", Done: 10, Stopped: true}, ended(t, d))
	ready, dead := counts(t, q)
	assert.Equal(t, [2]int{10, 90}, [2]int{ready, dead})

	d.Close()
	assert.Equal(t, 503, post(t, d, "/bulk", form).Code)
}

func TestEnqueue(t *testing.T) {
	q := memory.New()
	d := open(t, q, Options{})
	for want, form := range map[string]jobForm{
		"blank":            {Job: " "},
		"not valid JSON":   {Job: "A", Properties: "{Who: 1}"},
		"a JSON object":    {Job: "A", Properties: "[1]"},
		"like 90s":         {Job: "A", Delay: "5"},
		"a length of time": {Job: "A", Delay: "-5s"},
		"limit of 1 MiB":   {Job: "A", Properties: strings.Repeat(" ", maxRequest)},
	} {
		form.Queue = "q"
		w := post(t, d, "/enqueue", form)
		assert.Contains(t, []int{400, 413}, w.Code)
		assert.Contains(t, w.Body.String(), want)
	}
	id := result[enqueued](t, post(t, d, "/enqueue", jobForm{"q", " A ", "\ufeff{\r\n\"N\": 9223372036854775807\r\n}\n", " 1h 30m "})).ID
	messages, err := q.Peek(t.Context(), 10)
	require.NoError(t, err)
	require.Len(t, messages, 1)
	assert.Equal(t, []string{id, `{"Job":"A","Properties":{"N":9223372036854775807}}`}, []string{messages[0].ID, string(messages[0].Body)})
	assert.Equal(t, 1, *get[state](t, d, "/state").Queues[0].History[0].Delayed)
}
