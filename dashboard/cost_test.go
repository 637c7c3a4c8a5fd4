package dashboard

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/internal/core/azure"
	"github.com/millrace/millrace/internal/testserver"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/azqueue"
	"github.com/millrace/millrace/queue/memory"
)

// watch has five tabs ask for the targets every second.
func watch(t *testing.T, d *Dashboard, seconds int, targets ...string) {
	var tabs sync.WaitGroup
	for range 5 {
		tabs.Go(func() {
			for range seconds {
				for _, target := range targets {
					assert.Equal(t, 200, serve(d, request("GET", target, "")).Code)
				}
				time.Sleep(time.Second)
			}
		})
	}
	tabs.Wait()
}

func TestCountsAreSharedAndSlowWithTheirCost(t *testing.T) {
	for cost, want := range map[time.Duration]int{0: 24, 300 * time.Millisecond: 4, 10 * time.Second: 2} {
		bubble.Test(t, func(t *testing.T) {
			q := &watched{driver: memory.New(), countCost: cost}
			d := open(t, q, Options{})
			time.Sleep(time.Hour)
			assert.Zero(t, q.counts.Load(), "nobody is looking")
			watch(t, d, 120, "/state")
			assert.EqualValues(t, want, q.counts.Load())
			assert.Zero(t, q.walks.Load())
		})
	}
}

func TestLooksAreBoundedAndShared(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q := &watched{driver: memory.New()}
		bury(t, q, distinct(3*sampleLimit)...)
		time.Sleep(time.Second)
		d := open(t, q, Options{})
		watch(t, d, 60, "/groups?queue=q&text=order", "/letters?queue=q&offset=50")
		assert.EqualValues(t, sampleLimit+1, q.visits.Load())
		watch(t, d, 20, "/groups?queue=q&again=true")
		assert.EqualValues(t, 1+4, q.walks.Load())

		list := get[letterList](t, d, "/letters?queue=q")
		assert.Equal(t, coverage{list.AsOf, sampleLimit, sampleLimit, true}, list.coverage)
		before := q.visits.Load()
		assert.Equal(t, 1, runBulk(t, d, bulkForm{Action: "delete", Letters: []letterKey{list.Letters[0].Key}}).Done)
		assert.Equal(t, sampleLimit-1, get[letterList](t, d, "/letters?queue=q").Total)
		assert.LessOrEqual(t, q.visits.Load()-before, int64(sampleLimit+1), "the walk ends at the letter, and the list is kept")
		assert.Equal(t, 3*sampleLimit-1, runBulk(t, d, bulkForm{Action: "delete", Before: list.AsOf}).Done, "all means all")
	})
}

// requestCounter is a policy of the Azure SDK.
type requestCounter struct{ atomic.Int64 }

func (c *requestCounter) Do(r *policy.Request) (*http.Response, error) {
	c.Add(1)
	return r.Next()
}

func TestCloudRequestsAreBounded(t *testing.T) {
	t.Parallel()
	var requests requestCounter
	pooled, closeIdle := azure.ClientOptions()
	t.Cleanup(closeIdle)
	options := sdk.ClientOptions{ClientOptions: pooled}
	options.PerCallPolicies = []policy.Policy{&requests}
	client, err := sdk.NewServiceClientFromConnectionString(testserver.Azurite(t), &options)
	require.NoError(t, err)
	q, err := azqueue.Open(t.Context(), queueName(), &azqueue.Options{Client: client})
	require.NoError(t, err)
	const letters = 40
	bury(t, q, distinct(letters)...)
	require.NoError(t, q.Send(t.Context(), []queue.Message{{Body: []byte(`{"Job":"Live"}`)}})[0].Err)
	d := open(t, q, Options{})

	requests.Store(0)
	watch(t, d, 1, "/groups?queue=q", "/letters?queue=q", "/letters?queue=q&offset=25", "/groups?queue=q&text=7")
	for _, row := range get[letterList](t, d, "/letters?queue=q").Letters {
		assert.Equal(t, "properties", get[letterDetail](t, d, letterAddress(row.Key)).Body.Form)
	}
	assert.EqualValues(t, 5+letters, requests.Swap(0), "two counts, three receives, and a release for each letter")

	start := time.Now()
	watch(t, d, 2, "/state", "/state", "/running", "/schedules")
	d.Close()
	assert.LessOrEqual(t, requests.Load(), 2*int64(1+time.Since(start)/remoteInterval))

	assert.Equal(t, letters, get[groupList](t, open(t, q, Options{}), "/groups?queue=q").Letters, "looking hides and loses nothing")
	live, err := q.Receive(t.Context(), queue.Request{Max: 1, Lease: time.Minute})
	require.NoError(t, err)
	require.Len(t, live, 1)
	assert.Zero(t, live[0].Uncounted+live[0].LostLeases, "looking spends no delivery")
}
