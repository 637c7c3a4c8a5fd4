package wire_test

import (
	"context"
	"encoding/base64"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/core/wire"
	"github.com/millrace/millrace/job"
)

type (
	HelloWho struct{ Who string }
	Empty    struct{}
	Sample   struct {
		Text  string
		Count int64
		Small uint8
		Ratio float64
		Flag  bool
		When  time.Time
		Wait  time.Duration
		ID    uuid.UUID `json:"Id"`
		Data  []byte
		Tags  []string
		Home  *struct{ City string }
	}
)

func (HelloWho) Execute(context.Context) error { return nil }
func (Empty) Execute(context.Context) error    { return nil }
func (Sample) Execute(context.Context) error   { return nil }

// read does what a consumer does with a body.
func read(body []byte) (job.Job, string, error) {
	var jobs job.Registry
	job.Register[HelloWho](&jobs)
	job.Register[Empty](&jobs)
	job.Register[Sample](&jobs)
	descriptor, err := wire.Decode(body, 1<<20)
	if err != nil {
		return nil, "", err
	}
	return jobs.Bind(descriptor)
}

func at(text string) time.Time {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		panic(err)
	}
	return t
}

// spellings returns a body as it is, in base64, and amid white space.
func spellings(body string) [][]byte {
	encoded := base64.StdEncoding.EncodeToString([]byte(body))
	return [][]byte{[]byte(body), []byte(encoded), []byte(" \r\n" + body + "\t\n"), []byte(" " + encoded + " \r\n")}
}

func TestMessagesThatRun(t *testing.T) {
	for _, m := range goodMessages {
		t.Run(m.name, func(t *testing.T) {
			for _, body := range spellings(m.body) {
				got, name, err := read(body)
				require.NoError(t, err)
				assert.Equal(t, m.want, got)
				assert.Equal(t, job.Name(m.want), name)
			}
		})
	}
}

func TestBadMessages(t *testing.T) {
	for _, m := range badMessages {
		t.Run(m.name, func(t *testing.T) {
			for _, body := range spellings(m.body) {
				_, _, err := read(body)
				require.ErrorContains(t, err, m.mentions)
				assert.NotErrorIs(t, err, job.ErrUnknown)
			}
		})
	}
}

func TestUnknownJobs(t *testing.T) {
	for _, m := range unknownMessages {
		for _, body := range spellings(m.body) {
			_, name, err := read(body)
			assert.ErrorIs(t, err, job.ErrUnknown)
			assert.Equal(t, m.job, name)
		}
	}
}

var goodMessages = []struct {
	name, body string
	want       job.Job
}{
	{"plain", `{"Job":"HelloWho","Properties":{"Who":"plain"}}`, HelloWho{Who: "plain"}},
	{"base64", `eyJKb2IiOiJIZWxsb1dobyIsIlByb3BlcnRpZXMiOnsiV2hvIjoiYmFzZTY0In19`, HelloWho{Who: "base64"}},
	{"indented with CRLF", "\r\n{\r\n  \"Job\": \"HelloWho\",\r\n  \"Properties\": { \"Who\": \"indented\" }\r\n}\r\n", HelloWho{Who: "indented"}},
	{"byte order mark in base64", `77u/eyJKb2IiOiJIZWxsb1dobyIsIlByb3BlcnRpZXMiOnsiV2hvIjoiYm9tIn19`, HelloWho{Who: "bom"}},
	{"UTF-16 in base64, as PowerShell writes it", `//57ACIASgBvAGIAIgA6ACIASABlAGwAbABvAFcAaABvACIALAAiAFAAcgBvAHAAZQByAHQAaQBlAHMAIgA6AHsAIgBXAGgAbwAiADoAIgBaAG8A6wAiAH0AfQA=`, HelloWho{Who: "Zoë"}},
	{"camel case keys", `{"job":"HelloWho","properties":{"who":"camel"}}`, HelloWho{Who: "camel"}},
	{"Properties first", `{"Properties":{"Who":"order"},"Job":"HelloWho"}`, HelloWho{Who: "order"}},
	{"a property that the job lacks", `{"Job":"HelloWho","Properties":{"Who":"extra","Other":[1]}}`, HelloWho{Who: "extra"}},
	{"DequeueCount, as aqua before 1.0.5 wrote it", `{"Job":"HelloWho","Properties":{"Who":"old"},"DequeueCount":0}`, HelloWho{Who: "old"}},
	{"Azure Scheduler envelope in base64; UTF-8 though it declares UTF-16", `PD94bWwgdmVyc2lvbj0iMS4wIiBlbmNvZGluZz0idXRmLTE2Ij8+DQo8U3RvcmFnZVF1ZXVlTWVzc2FnZSB4bWxuczp4c2Q9Imh0dHA6Ly93d3cudzMub3JnLzIwMDEvWE1MU2NoZW1hIiB4bWxuczp4c2k9Imh0dHA6Ly93d3cudzMub3JnLzIwMDEvWE1MU2NoZW1hLWluc3RhbmNlIj4NCiAgPEV4ZWN1dGlvblRhZz4wYTFiPC9FeGVjdXRpb25UYWc+DQogIDxFeHBlY3RlZEV4ZWN1dGlvblRpbWU+MjAyNy0wMS0wMlQwMDowMDowMDwvRXhwZWN0ZWRFeGVjdXRpb25UaW1lPg0KICA8U2NoZWR1bGVySm9iSWQ+bmlnaHRseTwvU2NoZWR1bGVySm9iSWQ+DQogIDxNZXNzYWdlPnsiSm9iIjoiSGVsbG9XaG8iLCJQcm9wZXJ0aWVzIjp7IldobyI6IkEgJmFtcDsgJmx0O0ImZ3Q7In19PC9NZXNzYWdlPg0KPC9TdG9yYWdlUXVldWVNZXNzYWdlPg==`, HelloWho{Who: "A & <B>"}},
	{"Azure Scheduler envelope, plain", "<?xml version=\"1.0\" encoding=\"utf-8\"?>\r\n<StorageQueueMessage xmlns:xsd=\"http://www.w3.org/2001/XMLSchema\" xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\">\r\n  <ExecutionTag>0a1b</ExecutionTag>\r\n  <ExpectedExecutionTime>2027-01-02T00:00:00</ExpectedExecutionTime>\r\n  <SchedulerJobId>nightly</SchedulerJobId>\r\n  <Message>{\"Job\":\"HelloWho\",\"Properties\":{\"Who\":\"xml\"}}</Message>\r\n</StorageQueueMessage>", HelloWho{Who: "xml"}},
	{"marker: not compressed", `0|{"Job":"HelloWho","Properties":{"Who":"marker0"}}`, HelloWho{Who: "marker0"}},
	{"marker: gzip", `1|H4sIAAAAAAAAA6tW8spPUrJS8kjNyckPz8hX0lEKKMovSC0qyUwtVrKqVgKJWSnlJhZlpxYZKtXWAgDts1SHMQAAAA==`, HelloWho{Who: "marker1"}},
	{"always compressed, no marker", `H4sIAAAAAAAAA6tW8spPUrJS8kjNyckPz8hX0lEKKMovSC0qyUwtVrKqVgKJWSkl5pQnVhYr1dYCAJrkB+MwAAAA`, HelloWho{Who: "always"}},
	{"no properties", `{"Job":"Empty"}`, Empty{}},
	{"written by aqua: no properties", `{"Job":"Empty","Properties":null}`, Empty{}},
	{"written by aqua: every type", `{"Job":"Sample","Properties":{"Text":"Zoë <a&b>","Count":5577006791947779410,"Small":7,"Ratio":2.0,"Flag":true,"When":"2027-01-02T10:00:00.1234567","Wait":"1.02:03:04.5000000","Id":"6f9619ff-8b86-d011-b42d-00c04fc964ff","Data":"AQL/","Tags":["a","b"],"Home":{"City":"Bern"}}}`, Sample{Text: "Zoë <a&b>", Count: 5577006791947779410, Small: 7, Ratio: 2, Flag: true, When: at("2027-01-02T10:00:00.1234567Z"), Wait: 93784500000000, ID: uuid.MustParse("6f9619ff-8b86-d011-b42d-00c04fc964ff"), Data: []byte{1, 2, 255}, Tags: []string{"a", "b"}, Home: &struct{ City string }{"Bern"}}},
	{"written by aqua: zero values", `{"Job":"Sample","Properties":{"Text":null,"Count":0,"Small":0,"Ratio":0.0,"Flag":false,"When":"0001-01-01T00:00:00","Wait":"00:00:00","Id":"00000000-0000-0000-0000-000000000000","Data":null,"Tags":null,"Home":null}}`, Sample{}},
	{`binds "Count":"5"`, `{"Job":"Sample","Properties":{"Count":"5"}}`, Sample{Count: 5}},
	{`binds "Count":5.0`, `{"Job":"Sample","Properties":{"Count":5.0}}`, Sample{Count: 5}},
	{`binds "Count":1e3`, `{"Job":"Sample","Properties":{"Count":1e3}}`, Sample{Count: 1000}},
	{`binds "Count":"010"`, `{"Job":"Sample","Properties":{"Count":"010"}}`, Sample{Count: 10}},
	{`binds "Count":9007199254740993,"Flag":"True"`, `{"Job":"Sample","Properties":{"Count":9007199254740993,"Flag":"True"}}`, Sample{Count: 9007199254740993, Flag: true}},
	{`binds "Text":42`, `{"Job":"Sample","Properties":{"Text":42}}`, Sample{Text: "42"}},
	{`binds "Text":"2027-01-02T10:00:00Z"`, `{"Job":"Sample","Properties":{"Text":"2027-01-02T10:00:00Z"}}`, Sample{Text: "2027-01-02T10:00:00Z"}},
	{`binds "Flag":1`, `{"Job":"Sample","Properties":{"Flag":1}}`, Sample{Flag: true}},
	{`binds "When":"2027-01-02"`, `{"Job":"Sample","Properties":{"When":"2027-01-02"}}`, Sample{When: at("2027-01-02T00:00:00Z")}},
	{`binds "When":"2027-01-02 10:00:00"`, `{"Job":"Sample","Properties":{"When":"2027-01-02 10:00:00"}}`, Sample{When: at("2027-01-02T10:00:00Z")}},
	{`binds "When":"/Date(1798884000000)/"`, `{"Job":"Sample","Properties":{"When":"/Date(1798884000000)/"}}`, Sample{When: at("2027-01-02T10:00:00Z")}},
	{`binds "Wait":"00:05:00"`, `{"Job":"Sample","Properties":{"Wait":"00:05:00"}}`, Sample{Wait: 300000000000}},
	{`binds "Wait":"-00:00:30"`, `{"Job":"Sample","Properties":{"Wait":"-00:00:30"}}`, Sample{Wait: -30000000000}},
	{`binds "Wait":"5m"`, `{"Job":"Sample","Properties":{"Wait":"5m"}}`, Sample{Wait: 300000000000}},
	{`binds "Home":{"city":"Bern"},"Count":"1"`, `{"Job":"Sample","Properties":{"Home":{"city":"Bern"},"Count":"1"}}`, Sample{Home: &struct{ City string }{"Bern"}, Count: 1}},
}

var badMessages = []struct{ name, body, mentions string }{
	{`refuses "Count":1.5`, `{"Job":"Sample","Properties":{"Count":1.5}}`, "Count"},
	{`refuses "Count":""`, `{"Job":"Sample","Properties":{"Count":""}}`, "Count"},
	{`refuses "Count":9223372036854775808`, `{"Job":"Sample","Properties":{"Count":9223372036854775808}}`, "Count"},
	{`refuses "Small":300`, `{"Job":"Sample","Properties":{"Small":300}}`, "Small"},
	{`refuses "Small":"300"`, `{"Job":"Sample","Properties":{"Small":"300"}}`, "Small"},
	{`refuses "Small":-1`, `{"Job":"Sample","Properties":{"Small":-1}}`, "Small"},
	{`refuses "Text":{"a":1}`, `{"Job":"Sample","Properties":{"Text":{"a":1}}}`, "Text"},
	{`refuses "Id":"NotAGuid"`, `{"Job":"Sample","Properties":{"Id":"NotAGuid"}}`, "Id"},
	{`refuses "Tags":"a"`, `{"Job":"Sample","Properties":{"Tags":"a"}}`, "Tags"},
	{`refuses "Ratio":"1,5"`, `{"Job":"Sample","Properties":{"Ratio":"1,5"}}`, "Ratio"},
	{`refuses "When":"01/02/2027"`, `{"Job":"Sample","Properties":{"When":"01/02/2027"}}`, "When"},
	{"property outside Properties", `{"Job":"HelloWho","Who":"lost"}`, "Who"},
	{"no Job", `{"Properties":{}}`, "Job"},
	{"blank Job", `{"Job":"  "}`, "Job"},
	{"Properties as text", `{"Job":"HelloWho","Properties":"{\"Who\":\"x\"}"}`, "Properties"},
	{"not JSON", `hello there`, ""},
	{"valid base64 of nothing useful", `test`, ""},
	{"null", `null`, ""},
	{"an array", `[{"Job":"HelloWho","Properties":{"Who":"array"}}]`, ""},
	{"trailing text", `{"Job":"HelloWho","Properties":{"Who":"trailing"}} x`, ""},
	{"cut short", `{"Job":"HelloWho","Properties":{"Who":"cut`, ""},
	{"single quotes", `{'Job':'HelloWho'}`, ""},
	{"binary in base64", `/xT/`, ""},
	{"binary", "\xff\x14\xff", ""},
	{"gzip cut short", `1|H4sIAAAAAAACA6tW8spPUrJS8kjNyckPz8hX0lEKKMovSC0qyUwtVrKqVgKJWSmlVyk=`, ""},
	{"envelope without Message", `<?xml version="1.0"?><StorageQueueMessage/>`, ""},
}

var unknownMessages = []struct{ body, job string }{
	{`{"Job":"Nobody"}`, "Nobody"},
	{`{"Job":"hellowho"}`, "hellowho"},
	{`{"Job":"HelloWhoElse"}`, "HelloWhoElse"},
}
