package job_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/job"
)

// idle makes a job of the struct that embeds it.
type idle struct{}

func (idle) Execute(context.Context) error { return nil }

// box is a job with one property, of any type.
type box[T any] struct {
	idle
	V T
}

func (box[T]) JobName() string { return "Box" }

type renamed struct{ idle }

func (*renamed) JobName() string { return `a "new" <name>` }

type number int

func (number) Execute(context.Context) error { return nil }

type selfWriting struct{ text string }

func (s selfWriting) MarshalJSON() ([]byte, error) { return json.Marshal(s.text) }

func nested(depth int) string {
	return `{"V":` + strings.Repeat("[", depth-2) + strings.Repeat("]", depth-2) + "}"
}

func TestValuesAndPointersHaveOneName(t *testing.T) {
	for _, j := range []job.Job{HelloWho{}, &HelloWho{}, (*HelloWho)(nil), job.Descriptor{Job: "HelloWho"}, &job.Descriptor{Job: "HelloWho"}} {
		assert.Equal(t, "HelloWho", job.Name(j))
	}
	assert.Equal(t, job.Name(&renamed{}), job.Name(renamed{}))
	assert.Empty(t, job.Name(nil))
}

func TestMarshal(t *testing.T) {
	for want, j := range map[string]job.Job{
		`{"Job":"HelloWho","Properties":{"Who":"Zoë <a&b>"}}`:         &HelloWho{"Zoë <a&b>"},
		`{"Job":"HelloWho","Properties":{"Who":"` + "\uFFFD" + `"}}`:  HelloWho{"\uFFFD"},
		`{"Job":"HelloWho","Properties":{"Who":"\\ufffd \\ud800"}}`:   HelloWho{`\ufffd \ud800`},
		`{"Job":"a \"new\" <name>","Properties":{}}`:                  renamed{},
		`{"Job":"Box","Properties":{"V":7}}`:                          box[big.Int]{V: *big.NewInt(7)},
		`{"Job":"Box","Properties":{"V":"\ufffd"}}`:                   box[json.RawMessage]{V: []byte(`"\ufffd"`)},
		`{"Job":"Box","Properties":{"V":"\\ufffd"}}`:                  box[selfWriting]{V: selfWriting{`\ufffd`}},
		`{"Job":"A","Properties":{}}`:                                 job.Descriptor{Job: "A"},
		`{"Job":"B","Properties":{}}`:                                 job.Descriptor{Job: "B", Properties: []byte(" null ")},
		`{"Job":"C","Properties":{"n":5577006791947779410,"s":"<>"}}`: &job.Descriptor{Job: "C", Properties: []byte(`{"n": 5577006791947779410, "s": "<>"}`)},
	} {
		got, err := job.Marshal(j)
		require.NoError(t, err, want)
		assert.Equal(t, want, string(got))
	}
}

func TestMarshalRefuses(t *testing.T) {
	raw := func(properties string) job.Job { return job.Descriptor{Job: "A", Properties: []byte(properties)} }
	for _, c := range []struct {
		job  job.Job
		want string
	}{
		{nil, "nil"},
		{(*HelloWho)(nil), "nil"},
		{struct{ idle }{}, "blank"},
		{job.Descriptor{Job: " "}, "blank"},
		{job.Descriptor{Job: "\xff"}, "UTF-8"},
		{job.Descriptor{Job: strings.Repeat("x", 257)}, "256 bytes"},
		{number(1), "JSON object"},
		{raw(`[]`), "JSON object"},
		{raw(`{},"Job":"B"`), "not valid JSON"},
		{raw(nested(1001)), "1000 levels"},
		{raw("{\"a\":\"\xff\"}"), "UTF-8"},
		{raw(`{"a":"\ud800"}`), "surrogate"},
		{HelloWho{"Zo\xeb"}, "property Who: the text is not valid UTF-8"},
		{box[map[string][]any]{V: map[string][]any{"k": {nil, "\xff"}}}, "property V.k[1]: the text"},
		{box[map[string]int]{V: map[string]int{"\xff": 1}}, "property V: the text"},
		{box[selfWriting]{V: selfWriting{"\xff"}}, "property V: the text"},
		{box[Rich]{V: Rich{Quoted: "\xff"}}, "property V.Quoted: the text"},
		{box[float64]{V: math.NaN()}, "NaN"},
		{box[chan int]{V: make(chan int)}, `json:"-"`},
	} {
		_, err := job.Marshal(c.job)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestBadDescriptors(t *testing.T) {
	var jobs job.Registry
	job.Register[HelloWho](&jobs, "Old")
	job.RegisterFunc(&jobs, "Func", func(context.Context, json.RawMessage) error { return nil })
	for _, c := range []struct{ descriptor, name, want string }{
		{``, "", "JSON object"},
		{`{}`, "", "Job name is missing"},
		{`{"Job":5}`, "", "Job name must be a JSON string"},
		{"{\"Job\":\"Hello\xff\"}", "", "UTF-8"},
		{`{"Job":"` + strings.Repeat("x", 257) + `"}`, "", "256 bytes"},
		{`{"Job":"Old","Properties":{"Who":"x"},"job":"Func"}`, "HelloWho", `"job" twice`},
		{`{"Job":"Old","\u004aob":"Func"}`, "HelloWho", `"Job" twice`},
		{`{"Properties":null,"Job":"Func","PROPERTIES":{}}`, "Func", `"PROPERTIES" twice`},
		{`{"Who\n":1,"Job":"Nobody"}`, "Nobody", `stray key "Who\n"`},
		{`{"Job":"Old","Properties":{"Who":"cut`, "HelloWho", "not valid JSON"},
		{`{"Job":"Old","Properties":{"Who":x}}`, "HelloWho", "not valid JSON at byte 34"},
		{`{"Job":"Func","Properties":{"Who":x}}`, "Func", "not valid JSON"},
		{`{"Job":"Nobody","Properties":{"Who":x}}`, "Nobody", "not valid JSON"},
		{`{"Job":"Func","DequeueCount":x}`, "Func", "not valid JSON"},
		{`{"Job":"Func",}`, "Func", "not valid JSON"},
		{`{"Job":"Func"}` + "\x00", "Func", "not valid JSON"},
		{`{"Job":"Func","Properties":[]}`, "Func", "JSON object"},
		{`{"Job":"Old","Properties":{"Who":"\ud83d"}}`, "HelloWho", "surrogate"},
		{`{"Job":"Old","Properties":{"Who":"\ude00\ud83d"}}`, "HelloWho", "surrogate"},
		{`{"Job":"Func","Properties":` + nested(1001) + `}`, "Func", "1000 levels"},
	} {
		j, name, err := jobs.Bind([]byte(c.descriptor))
		require.ErrorContains(t, err, c.want, c.descriptor)
		assert.NotErrorIs(t, err, job.ErrUnknown)
		assert.Nil(t, j)
		assert.Equal(t, c.name, name, c.descriptor)
		_, err = job.Parse([]byte(c.descriptor))
		assert.ErrorContains(t, err, c.want)
	}
}

func TestTheDeepestDescriptorPasses(t *testing.T) {
	descriptor, err := job.Marshal(job.Descriptor{Job: "A", Properties: []byte(nested(1000))})
	require.NoError(t, err)
	_, err = job.Parse(descriptor)
	assert.NoError(t, err)
}

func TestRegistrationPanics(t *testing.T) {
	var jobs job.Registry
	job.Register[HelloWho](&jobs, "Old")
	nothing := func(context.Context, json.RawMessage) error { return nil }
	for want, register := range map[string]func(){
		`"HelloWho" is registered twice`: func() { job.Register[*HelloWho](&jobs) },
		`"Old" is registered twice`:      func() { job.Register[idle](&jobs, "Old") },
		`"idle" is registered twice`:     func() { job.Register[idle](&jobs, "idle") },
		"blank":                          func() { job.RegisterFunc(&jobs, " ", nothing) },
		"function is nil":                func() { job.RegisterFunc(&jobs, "A", nil) },
		"interface":                      func() { job.Register[job.Job](&jobs) },
		"returned nil":                   func() { job.RegisterFactory(&jobs, func() *Report { return nil }) },
	} {
		func() {
			defer func() { assert.Contains(t, recover(), want) }()
			register()
		}()
	}
	assert.Equal(t, []string{"HelloWho"}, jobs.Names())
}

func TestAFuncJobCannotChangeTheMessage(t *testing.T) {
	const descriptor = `{"Job":"A","Properties":{"n":1}}`
	var jobs job.Registry
	job.RegisterFunc(&jobs, "A", func(_ context.Context, properties json.RawMessage) error {
		clear(properties)
		return io.EOF
	})
	body := []byte(descriptor)
	j, _, err := jobs.Bind(body)
	require.NoError(t, err)
	again, err := job.Marshal(j)
	require.NoError(t, err)
	assert.Equal(t, descriptor, string(again))
	assert.ErrorIs(t, j.Execute(t.Context()), io.EOF)
	assert.Equal(t, descriptor, string(body))
}

func TestAnswersSurviveWrapping(t *testing.T) {
	for want, err := range map[job.Answer]error{
		{Kind: job.AnswerNoRetry, Err: io.EOF}:                      job.NoRetry(io.EOF),
		{Kind: job.AnswerNoRetry}:                                   job.NoRetry(nil),
		{Kind: job.AnswerRetryAfter, Delay: time.Hour, Err: io.EOF}: job.RetryAfter(time.Hour, io.EOF),
		{Kind: job.AnswerRetryAfter}:                                job.RetryAfter(-1, nil),
		{Kind: job.AnswerSnooze, Delay: time.Hour}:                  job.Snooze(time.Hour),
	} {
		got, ok := errors.AsType[*job.Answer](fmt.Errorf("sending: %w", err))
		require.True(t, ok)
		assert.Equal(t, want, *got)
		assert.Equal(t, want.Err, errors.Unwrap(err))
		assert.NotEmpty(t, err.Error())
	}
}

func TestNoInfoOutsideAJob(t *testing.T) {
	_, ok := job.InfoFrom(t.Context())
	assert.False(t, ok)
}

func TestADescriptorDoesNotPretendToRun(t *testing.T) {
	assert.ErrorContains(t, job.Descriptor{Job: "A"}.Execute(t.Context()), "cannot run")
}
