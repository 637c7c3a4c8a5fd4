package dashboard

import (
	"context"
	"net/http"
	"path"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/schedule"
)

// slowServer holds up the requests for one action until it is told to answer, and counts them.
type slowServer struct {
	http.Handler
	action   string
	held     context.Context
	answer   func()
	requests atomic.Int64
}

func slowAt(t *testing.T, action string, d *Dashboard) *slowServer {
	s := &slowServer{Handler: d, action: action}
	s.held, s.answer = context.WithCancel(t.Context())
	return s
}

func (s *slowServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if path.Base(r.URL.Path) == s.action {
		s.requests.Add(1)
		<-s.held.Done()
	}
	s.Handler.ServeHTTP(w, r)
}

func TestBrowserTypesAJobAndCorrectsACopy(t *testing.T) {
	t.Parallel()
	b, q := newBrowser(t), memory.New()
	bury(t, q, failed("Mail", "no such person"))
	b.do(chromedp.EmulateViewport(360, 500))
	b.visit(open(t, q, Options{}), "enqueue")

	b.fill("job", "Greet")
	b.press(kb.Tab + "{" + kb.Enter + `"Who":"Zoë/x` + kb.Backspace + `"}` + kb.Tab + "1h" + kb.Enter)
	b.seeNotice("Enqueued Greet with ID")

	b.click("Dead letters")
	b.click("Mail")
	b.click("Open")
	b.click("Edit a copy")
	b.fill("properties", `{"Who":"Ada"}`)
	b.press(kb.Enter, withCtrl)
	b.seeNotice("Enqueued Mail with ID")

	waiting, err := q.Peek(t.Context(), 10)
	require.NoError(t, err)
	require.Len(t, waiting, 2)
	assert.JSONEq(t, `{"Job":"Mail","Properties":{"Who":"Ada"}}`, string(waiting[0].Body))
	assert.JSONEq(t, `{"Job":"Greet","Properties":{"Who":"Zoë/"}}`, string(waiting[1].Body))
	assert.Greater(t, time.Until(waiting[1].NotBefore), time.Minute)
}

func TestBrowserEnqueuesOnceUnlessAskedAgain(t *testing.T) {
	t.Parallel()
	b, q := newBrowser(t), memory.New()
	server := slowAt(t, "enqueue", open(t, q, Options{}))
	b.visit(server, "enqueue")
	insist := func(at [2]float64) {
		b.clickAt(at, 2)
		b.clickAt(at, 1)
		b.clickAt(b.reach(field("delay")), 1)
		b.press(kb.Enter)
		b.press(kb.Enter, withCtrl)
	}

	b.fill("job", "Greet")
	at := b.click("Enqueue job")
	b.see("Enqueuing…")
	insist(at)
	server.answer()
	b.seeNotice("Enqueued Greet with ID")
	insist(at) // a quick server answers between the two clicks of a double click
	assert.EqualValues(t, 1, server.requests.Load())

	at = b.click("Enqueue again")
	b.seeNotice("Enqueued Greet with ID")
	b.clickAt(at, 2)
	b.tabTo("Enqueue again")
	b.press(kb.Enter, held)
	b.fill("job", "Other")
	b.click("Enqueue job")
	b.seeNotice("Enqueued Other with ID")
	ready, _ := counts(t, q)
	assert.Equal(t, 3, ready)
}

func TestBrowserRunsAScheduleOnce(t *testing.T) {
	t.Parallel()
	b, q := newBrowser(t), openSQLite(t)
	var schedules []schedule.Schedule
	for _, name := range []string{"a", "b", "c", "d", "nightly"} {
		schedules = append(schedules, schedule.Schedule{Name: name, Cron: "0 2 * * *", Job: job.Descriptor{Job: "Report"}})
	}
	s, err := schedule.New(q, schedules, nil)
	require.NoError(t, err)
	server := slowAt(t, "run-schedule", open(t, q, Options{Scheduler: s}))
	b.do(chromedp.EmulateViewport(360, 500))
	b.visit(server, "schedules")

	b.click("Run nightly now")
	b.clickAt(b.click("Run now"), 2)
	b.see("Enqueuing…")
	b.click("Run nightly now")
	b.press(kb.Enter)
	require.NotContains(t, b.text(), "Run nightly now?")
	server.answer()
	b.seeNotice("Enqueued Report with ID")
	assert.EqualValues(t, 1, server.requests.Load())
}

func TestBrowserRedrivesAndDeletesOnce(t *testing.T) {
	t.Parallel()
	for verb, words := range map[string][2]string{"Redrive": {"Redriving…", "Redrove"}, "Delete": {"Deleting…", "Deleted"}} {
		t.Run(verb, func(t *testing.T) {
			t.Parallel()
			b, q := newBrowser(t), openSQLite(t)
			bury(t, q, distinct(2)...)
			server := slowAt(t, "bulk", open(t, q, Options{}))
			b.visit(server, "dead?view=letters")

			b.clickAt(b.click("Open"), 2) // the second click lands beside the letter, where one closes it
			b.click(verb)
			b.clickAt(b.reach(control(verb)), 2) // the question may open under the pointer
			require.Contains(t, b.text(), verb+" 1 dead letter?")
			b.clickAt(b.click(verb), 2)
			b.seeNotice(words[0])

			b.click(verb + " all")
			require.NotContains(t, b.text(), "dead letters?")
			b.click("Open")
			b.click(verb)
			require.NotContains(t, b.text(), "dead letter?")
			server.answer()
			b.await(control(verb) + `.ariaDisabled === 'false'`)
			b.press(kb.Escape)
			b.seeNotice(words[1] + " 1 dead letter.")
			assert.EqualValues(t, 1, server.requests.Load())
		})
	}
}

func TestBrowserSignsInOnce(t *testing.T) {
	t.Parallel()
	b := newBrowser(t)
	server := slowAt(t, "sign-in", open(t, memory.New(), Options{Token: testToken}))
	b.visit(server, "overview")
	b.fill("token", testToken)
	b.press(kb.Enter + kb.Enter)
	b.click("Signing in…")
	server.answer()
	b.see("Overview")
	assert.EqualValues(t, 1, server.requests.Load())
}
