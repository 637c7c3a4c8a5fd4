package job_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/job"
)

type (
	mailer struct {
		Key    string
		client *http.Client
	}
	Tools struct {
		Out    io.Writer
		Region string
	}
	// wired has a dependency of each kind, exported, in each place.
	wired struct {
		idle
		Tools
		To     string
		Mailer fmt.Stringer `json:"mailer"`
		Now    func() time.Time
		Done   chan int
		Hooks  []fmt.Stringer
		DB     *sql.DB
		Client *http.Client
		Beside Tools
		Behind *Tools
		Extra  any
	}
)

func (m *mailer) String() string { return m.Key }

func properties(t require.TestingT, j job.Job) string {
	descriptor, err := job.Marshal(j)
	require.NoError(t, err)
	d, err := job.Parse(descriptor)
	require.NoError(t, err)
	return string(d.Properties)
}

func TestAFactorysDependenciesAreNeitherSentNorChanged(t *testing.T) {
	out, key := new(strings.Builder), &mailer{Key: "SECRET", client: new(http.Client)}
	made := wired{
		Tools: Tools{Out: out}, Mailer: key, Now: time.Now, Done: make(chan int), Hooks: []fmt.Stringer{key},
		DB: new(sql.DB), Client: &http.Client{Timeout: 1}, Beside: Tools{Out: out}, Behind: &Tools{Out: out},
	}
	var jobs job.Registry
	job.RegisterFactory(&jobs, func() wired { return made }, "T")

	sent := properties(t, wired{To: "ada", Extra: 1})
	assert.Equal(t, `{"Region":"","To":"ada","Beside":{"Region":""},"Extra":1}`, sent)
	for _, message := range []string{
		sent,
		`{"Out":null,"To":"ada","mailer":null,"Now":null,"Done":null,"Hooks":null,"DB":null,"Client":null,"Beside":{"Out":null},"Behind":null,"Extra":1}`,
		`{"out":{}, "To":"ada", "MAILER":{"Key":"other"}, "Now":1, "Hooks":[{}], "DB":{}, "Client":{"Timeout":9}, "Behind":{"Out":null}, "Extra":1}`,
	} {
		got, err := bindIn[wired](&jobs, message)
		require.NoError(t, err, message)
		assert.Equal(t, `{"Region":"","To":"ada","Beside":{"Region":""},"Behind":{"Region":""},"Extra":1}`, properties(t, got), "it can enqueue itself")
		require.NotNil(t, got.Now)
		assert.Same(t, made.DB, got.DB)
		want := made
		want.To, want.Extra, want.Now, got.Now = "ada", 1.0, nil, nil
		assert.Equal(t, want, got)
	}
	_, err := bindIn[wired](&jobs, `{"mailer":nope}`)
	assert.ErrorContains(t, err, "not valid JSON")
}

func TestAnInterfaceThatAFactoryPointsAtDataIsAProperty(t *testing.T) {
	type publish struct {
		idle
		Event fmt.Stringer
	}
	for _, preset := range []string{"", "SECRET"} {
		var jobs job.Registry
		job.RegisterFactory(&jobs, func() publish { return publish{Event: &mailer{Key: preset}} }, "T")
		sent := properties(t, publish{Event: &mailer{Key: "order 7"}})
		for message, want := range map[string]string{sent: "order 7", `{"Event":{"Key":"a"}}`: "a", `{"Event":null}`: preset, `{}`: preset} {
			got, err := bindIn[publish](&jobs, message)
			require.NoError(t, err)
			assert.Equal(t, &mailer{Key: want}, got.Event, message)
		}
		assert.Equal(t, `{}`, properties(t, publish{Event: &mailer{Key: preset}}), "the factory's own value does not travel")
	}
}

// chooser decides for itself what its interface holds.
type chooser struct {
	idle
	Out  io.Writer
	Kind fmt.Stringer
}

func (c *chooser) UnmarshalJSON(text []byte) error {
	type plain chooser
	c.Kind = new(mailer)
	return json.Unmarshal(text, (*plain)(c))
}

func TestAJobThatDecodesItselfKeepsItsInterfaces(t *testing.T) {
	var jobs job.Registry
	job.RegisterFactory(&jobs, func() chooser { return chooser{Out: io.Discard, Kind: &mailer{Key: "default"}} }, "T")
	got, err := bindIn[chooser](&jobs, properties(t, chooser{Kind: &mailer{Key: "chosen"}}))
	require.NoError(t, err)
	assert.Equal(t, chooser{Out: io.Discard, Kind: &mailer{Key: "chosen"}}, got)
}

func TestDataInAnInterfaceIsNeverDropped(t *testing.T) {
	type outbound struct {
		idle
		Event fmt.Stringer
	}
	assert.Equal(t, `{"Event":{"Key":"a"}}`, properties(t, outbound{Event: &mailer{Key: "a"}}), "another program may read it")

	type inbound struct {
		idle
		Event  fmt.Stringer
		Events []fmt.Stringer
		Then   func()
	}
	job.Register[inbound](new(job.Registry))
	assert.Equal(t, `{}`, properties(t, inbound{}))
	for want, j := range map[string]inbound{
		"property Event: no message can be read into an interface":  {Event: &mailer{Key: "a"}},
		"property Events: no message can be read into an interface": {Events: []fmt.Stringer{&mailer{Key: "a"}}},
		"property Then: json: unsupported type: func()":             {Then: func() {}},
	} {
		_, err := job.Marshal(j)
		assert.ErrorContains(t, err, want)
	}
}

type (
	private struct {
		idle
		to   string
		at   time.Time
		tags []string
		out  io.Writer
		mu   sync.Mutex
		note string `json:"-"`
	}
	money      struct{ cents int }
	namedByKey struct {
		idle
		key string
	}
)

func (n namedByKey) JobName() string { return "Sync" + n.key }

func TestAJobWhoseOnlyDataIsUnexportedIsRefused(t *testing.T) {
	for want, j := range map[string]job.Job{
		`job "private": its field to is unexported`: &private{to: "ada"},
		"its field at is unexported":                &private{at: time.Now()},
		"its field tags is unexported":              &private{tags: []string{"a"}},
		"property V: its field cents is unexported": box[money]{V: money{5}},
	} {
		_, err := job.Marshal(j)
		assert.ErrorContains(t, err, want)
	}
}

func TestUnexportedFieldsThatMayBeMeantPass(t *testing.T) {
	type configured struct {
		idle
		bucket string
	}
	job.RegisterFactory(new(job.Registry), func() configured { return configured{bucket: "b"} })
	running := &private{tags: []string{}, note: "scratch"}
	running.mu.Lock()
	defer running.mu.Unlock()
	for _, j := range []job.Job{&private{}, running, &private{to: "ops", out: io.Discard}, configured{bucket: "b"}, namedByKey{key: "Users"}} {
		assert.Equal(t, `{}`, properties(t, j))
	}
}

func TestPropertiesBesideADependencyAreWrittenAsEncodingJSONWritesThem(t *testing.T) {
	type (
		inner struct {
			Log  io.Writer `json:",omitempty"`
			Text string
			Next *inner `json:",omitempty"`
		}
		Promoted struct{ Deep int }
		mixed    struct {
			idle
			*Promoted
			Log     io.Writer `json:",omitempty"`
			Dash    int       `json:"-,"` //nolint:staticcheck // the name is a dash
			Quoted  int       `json:"quoted,string"`
			Empty   []int     `json:",omitempty"`
			Zero    inner     `json:",omitzero"`
			Big     big.Int
			Pointer *int
			Flag    *struct{}
			Labels  map[string]any
		}
	)
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(0, 1)
		j := &mixed{
			Promoted: rapid.Make[*Promoted]().Draw(t, "promoted"), Dash: n.Draw(t, "dash"), Quoted: n.Draw(t, "quoted"),
			Empty: rapid.SliceOfN(n, 0, 1).Draw(t, "empty"), Big: *big.NewInt(7), Pointer: rapid.Ptr(n, true).Draw(t, "pointer"),
		}
		for range rapid.IntRange(0, 4).Draw(t, "depth") {
			j.Zero = inner{Text: rapid.StringMatching(`[a"é]?`).Draw(t, "text"), Next: new(j.Zero)}
		}
		want, err := json.Marshal(j)
		require.NoError(t, err)
		assert.Equal(t, string(want), properties(t, j))
	})
	_, err := job.Marshal(mixed{Zero: inner{Text: "\xff"}})
	assert.ErrorContains(t, err, "property Zero.Text: the text is not valid UTF-8")
}

type lateDependency struct {
	Page int
	Out  io.Writer
}

func (lateDependency) Execute(context.Context) error { return nil }

func TestADependencyThatIsBuiltAfterRegistrationIsLeftOut(t *testing.T) {
	var jobs job.Registry
	var out io.Writer
	job.RegisterFactory(&jobs, func() lateDependency { return lateDependency{Out: out} })
	out = io.Discard

	const descriptor = `{"Job":"lateDependency","Properties":{"Page":2}}`
	j, _, err := jobs.Bind([]byte(descriptor))
	require.NoError(t, err)
	require.Equal(t, lateDependency{Page: 2, Out: io.Discard}, j)
	again, err := job.Marshal(j)
	require.NoError(t, err)
	require.JSONEq(t, descriptor, string(again))
}
