package payload_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/internal/bubble"
	"github.com/millrace/millrace/internal/faulty"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
)

func gzipped(text string) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.Bytes()
}

func TestOtherLibrariesPointersRunAndKeepTheirPayloads(t *testing.T) {
	const object = `{"s3BucketName":"b","s3Key":"k"}`
	old, current := map[string]string{"SQSLargePayloadSize": "44"}, map[string]string{"ExtendedPayloadSize": "44"}
	pointers := []queue.Message{
		{Headers: old, Body: []byte(`["software.amazon.payloadoffloading.PayloadS3Pointer",` + object + `]`)},
		{Headers: current, Body: []byte(`["software.amazon.payloadoffloading.PayloadS3Pointer", {"s3BucketName": "b", "s3Key": "k"}]`)},
		{Headers: old, Body: []byte(`["com.amazon.sqs.javamessaging.MessageS3Pointer",` + object + `]`)},
		{Headers: old, Body: []byte(`{"S3Key":"k","S3BucketName":"b"}`)},
		{Body: []byte("\n" + object + "\n")},
		{Headers: map[string]string{keyHeader: "k"}},
	}
	text := base64.StdEncoding.EncodeToString(gzipped(hello))
	for _, stored := range []string{hello, "0|" + hello, "1|" + text, text, string(gzipped(hello))} {
		r := newRig(t)
		r.payloads.Store, r.store.data["k"] = fakeBucket{r.store}, []byte(stored)
		for _, m := range pointers {
			r.send(m)
		}
		r.drain(consumer.Options{})
		require.Equal(t, strings.Repeat("hello", len(pointers)), strings.Join(r.runs(), ""))
		require.Equal(t, []string{"k"}, r.store.keys())
	}
}

func TestAJobThatOnlyMentionsAPointerRunsAsItIs(t *testing.T) {
	r := newRig(t)
	r.send(queue.Message{Body: []byte(`{"Properties":{"Text":"a","s3BucketName":"b","s3Key":"k"},"Job":"Blob"}`)})
	r.send(queue.Message{Body: []byte(hello), Headers: map[string]string{keyHeader: "k", "SQSLargePayloadSize": "9", "millrace-sha256": "00"}})
	r.drain(consumer.Options{})
	require.ElementsMatch(t, []string{"a", "hello"}, r.runs())
	require.Empty(t, r.store.calls)
}

func TestABadPayloadDeadLettersThatMessageAlone(t *testing.T) {
	point := func(key string) queue.Message { return queue.Message{Headers: map[string]string{keyHeader: key}} }
	for want, m := range map[string]queue.Message{
		`"gone" is missing`:             point("gone"),
		"checksum does not match":       {Headers: map[string]string{keyHeader: "k", "millrace-sha256": "00"}},
		"damaged or cut short":          point("cut"),
		"is 9039 bytes":                 point("large"),
		"over the limit of 8000":        point("bomb"),
		"must be a path":                point("../k"),
		"must not start with":           point(".millrace-state/k"),
		"set KeyHeader":                 {Headers: map[string]string{"other": "k", "millrace-sha256": "00"}},
		`"other", which is not the con`: {Body: []byte(`{"S3Key":"k","S3BucketName":"other"}`)},
	} {
		r := newRig(t)
		r.payloads.Store = fakeBucket{r.store}
		r.store.data = map[string][]byte{
			"k": []byte(hello), "../k": []byte(hello), "cut": gzipped(hello)[:30],
			"large": []byte(descriptor(noise(9000))), "bomb": gzipped(descriptor(strings.Repeat("x", 9000))),
		}
		r.send(m)
		r.enqueue(noise(2 * limit))
		r.drain(consumer.Options{BadMessage: behavior.Delete(), MaxJobBytes: 8000})

		require.Equal(t, []string{noise(2 * limit)}, r.runs())
		dead := deadLetters(t, r.memory)
		require.Len(t, dead, 1, want)
		require.Equal(t, queue.BadMessage, dead[0].Class)
		require.Contains(t, dead[0].Reason, want)
		require.Len(t, r.store.keys(), 5)
	}
}

// streamStore serves one payload from a reader.
type streamStore struct {
	payload.Store
	open func(ctx context.Context) io.Reader
	size int64
}

func (s streamStore) Get(ctx context.Context, _ string) (io.ReadCloser, int64, error) {
	return io.NopCloser(s.open(ctx)), s.size, nil
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

func TestARefusalDoesNotHoldTheBytes(t *testing.T) {
	const maxBytes = 1 << 20
	endless := func(context.Context) io.Reader { return readFunc(func(p []byte) (int, error) { return len(p), nil }) }
	pointer := queue.Message{Headers: map[string]string{keyHeader: "k"}}
	check := func(options *payload.Options, m queue.Message) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := options.Unpack(t.Context(), &m, payload.Budget{MaxBytes: maxBytes})
		runtime.ReadMemStats(&after)
		require.ErrorIs(t, err, payload.ErrBad)
		require.ErrorContains(t, err, "over the limit")
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(10*maxBytes))
	}
	check(&payload.Options{Store: streamStore{open: endless, size: 1 << 40}}, pointer)
	check(&payload.Options{Store: streamStore{open: endless, size: -1}}, pointer)
	for _, compressor := range []payload.Compressor{nil, zlibCompressor{}} {
		options := &payload.Options{Store: newFakeStore(), Compressor: compressor, CompressIf: payload.Always(), OffloadIf: payload.Always()}
		m := queue.Message{Body: []byte(descriptor(strings.Repeat("x", 30*maxBytes)))}
		require.NoError(t, options.Pack(t.Context(), newRig(t).queue, &m))
		check(options, m)
	}
}

func TestADownloadThatBreaksOrStallsIsTheStoresFault(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		pointer := &queue.Message{Headers: map[string]string{keyHeader: "k"}}
		for want, rest := range map[string]func(context.Context) io.Reader{
			"unexpected EOF": func(context.Context) io.Reader { return strings.NewReader("") },
			errDown.Error():  func(context.Context) io.Reader { return iotest.ErrReader(errDown) },
			"too slow": func(ctx context.Context) io.Reader {
				return readFunc(func([]byte) (int, error) { <-ctx.Done(); return 0, ctx.Err() })
			},
		} {
			store := streamStore{size: 44, open: func(ctx context.Context) io.Reader { return io.MultiReader(strings.NewReader(hello[:20]), rest(ctx)) }}
			_, err := (&payload.Options{Store: store}).Unpack(t.Context(), pointer, payload.Budget{})
			require.ErrorIs(t, err, payload.ErrUnavailable)
			require.ErrorContains(t, err, want)
		}
	})
}

func TestAStoreThatIsDownDelaysTheJobAtNoCost(t *testing.T) {
	for name, c := range map[string]struct {
		fault   error
		inPlace bool
	}{"down": {errDown, false}, "refusing": {queue.Permanent(errDown), false}, "in place": {errDown, true}} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.enqueue(noise(2 * limit))
				var up atomic.Bool
				r.store.around = func(_ context.Context, _ string, act func()) error {
					if !up.Load() {
						return c.fault
					}
					act()
					return nil
				}
				var last queue.History
				deliveries := 0
				r.queue.Deliver = func(d *queue.Delivery) { d.InPlace, last, deliveries = c.inPlace, d.History, deliveries+1 }
				worker, stop := r.start(consumer.Options{BadMessage: behavior.Delete(), FailedJob: behavior.Delete()})

				time.Sleep(time.Hour)
				r.enqueue("small")
				time.Sleep(time.Second)
				require.Equal(t, []string{"small"}, r.runs())
				require.ErrorIs(t, worker.Health(), errDown)
				require.Less(t, r.store.count("Get"), 3600)

				up.Store(true)
				time.Sleep(62 * time.Second)
				require.NoError(t, worker.Health())
				stop()
				require.Equal(t, []string{"small", noise(2 * limit)}, r.runs())
				require.Zero(t, last)
				require.Equal(t, c.inPlace, deliveries == 2, "%d deliveries", deliveries)
				require.Equal(t, 1, strings.Count(r.logs.String(), "the payload store is failing"))
			})
		})
	}
}

func TestAWorkerThatLacksASettingLeavesTheJobForAnother(t *testing.T) {
	for want, text := range map[string]string{"--store": noise(2 * limit), `"zlib"`: strings.Repeat("x", limit)} {
		bubble.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.payloads.OffloadIf = func(m *queue.Message) bool { return len(m.Body) > 2*limit }
			r.payloads.Compressor = zlibCompressor{}
			r.enqueue(text)
			full := r.payloads
			r.payloads = nil
			worker := r.consumer(consumer.Options{BadMessage: behavior.Delete()})
			result, err := worker.One(t.Context(), nil)
			require.NoError(t, err)
			require.Equal(t, consumer.Postponed, result)
			require.ErrorContains(t, worker.Health(), want)

			time.Sleep(time.Minute)
			r.payloads = full
			r.drain(consumer.Options{})
			require.Equal(t, []string{text}, r.runs())
		})
	}
}

func TestAnOutageHoldsUpNeitherAShutdownNorADrain(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.enqueue(noise(2 * limit))
		r.store.around = func(context.Context, string, func()) error { return errDown }
		r.queue.Deliver = func(d *queue.Delivery) { d.InPlace = true }
		_, stop := r.start(consumer.Options{})
		time.Sleep(time.Second)
		began := time.Now()
		stop()
		require.Less(t, time.Since(began), 10*time.Second)

		time.Sleep(time.Minute)
		require.ErrorIs(t, r.consumer(consumer.Options{}).Drain(t.Context()), errDown)
		require.Empty(t, deadLetters(t, r.memory))
		require.Len(t, r.store.keys(), 1)
	})
}

func TestLargeJobsShareTheMemoryAndSmallOnesDoNotWait(t *testing.T) {
	for size, want := range map[int]int{3 * limit: 20, 300_000: 3, 2_000_000: 1} {
		bubble.Test(t, func(t *testing.T) {
			r := newRig(t)
			var downloads, running gauge
			text := noise(size)
			for range 20 {
				r.send(queue.Message{Headers: map[string]string{keyHeader: "k"}})
			}
			body := descriptor(text)
			r.payloads.Store = streamStore{size: int64(len(body)), open: func(context.Context) io.Reader {
				slow := readFunc(func([]byte) (int, error) { downloads.hold(time.Second); return 0, io.EOF })
				return io.MultiReader(strings.NewReader(body[:100]), slow, strings.NewReader(body[100:]))
			}}
			r.work = func(context.Context, Blob) error { running.hold(time.Minute); return nil }
			r.drain(consumer.Options{MaxBytesInFlight: 1_000_000})
			require.Len(t, r.runs(), 20)
			require.Equal(t, want, downloads.peak)
			require.Equal(t, want, running.peak)
		})
	}
}

func TestAnEncodedJobTakesOnlyTheMemoryThatItNeeds(t *testing.T) {
	gzipped := func(data []byte) []byte {
		var out bytes.Buffer
		w := gzip.NewWriter(&out)
		_, err := w.Write(data)
		require.NoError(t, errors.Join(err, w.Close()))
		return out.Bytes()
	}
	inBase64 := func(data []byte) []byte { return base64.StdEncoding.AppendEncode(nil, data) }
	job := []byte(descriptor(strings.Repeat("x", 100_000)))
	custom := &payload.Options{Compressor: zlibCompressor{}}
	zipped := queue.Message{Body: job}
	require.NoError(t, custom.Pack(t.Context(), newRig(t).queue, &zipped))
	require.NotEmpty(t, zipped.Headers)
	for name, m := range map[string]queue.Message{
		"base64":              {Body: inBase64(job)},
		"gzip":                {Body: gzipped(job)},
		"gzip in base64":      {Body: inBase64(gzipped(job))},
		"gzip in gzip":        {Body: gzipped(gzipped(job))},
		"gzip in two members": {Body: append(gzipped(job[:90_000]), gzipped(job[90_000:])...)},
		"a compressor":        zipped,
	} {
		for inFlight, want := range map[int]int{128 << 20: 32, 350_000: 3} {
			bubble.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.payloads.Compressor = custom.Compressor
				for range 32 {
					r.send(m)
				}
				var running gauge
				r.work = func(context.Context, Blob) error { running.hold(time.Second); return nil }
				r.drain(consumer.Options{MaxBytesInFlight: inFlight})
				require.Len(t, r.runs(), 32, name)
				require.Equal(t, want, running.peak, "%s, within %d bytes", name, inFlight)
			})
		}
	}
}

func TestJobsThatWaitForTheirLimitDoNotStarveTheSlots(t *testing.T) {
	for _, size := range []int{500_000, 2_000_000} {
		bubble.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.payloads.OffloadIf = payload.Always()
			text := strings.Repeat("x", size)
			for range 8 {
				r.enqueue(text)
			}
			r.drain(consumer.Options{Concurrency: 2, MaxBytesInFlight: size, Jobs: map[string]consumer.JobOptions{"Blob": {ProcessRate: 5}}})
			require.Equal(t, 8*size, len(strings.Join(r.runs(), "")))
			require.Empty(t, r.store.keys())
		})
	}
}

func TestFollowUpsUseTheConsumersStore(t *testing.T) {
	for _, followUps := range []*producer.Options{nil, {MaxJobBytes: 1 << 20}} {
		r := newRig(t)
		r.work = func(ctx context.Context, b Blob) error {
			if b.Text != "first" {
				return nil
			}
			return consumer.Then(ctx, Blob{Text: noise(2 * limit)})
		}
		r.enqueue("first")
		r.drain(consumer.Options{FollowUps: followUps})
		require.Equal(t, []string{"first", noise(2 * limit)}, r.runs())
		require.Len(t, r.queue.Batches(faulty.Send), 2)
	}
}

func TestAJobSeesOnlyItsOwnHeaders(t *testing.T) {
	r := newRig(t)
	r.payloads = &payload.Options{Store: fakeLinker{fakeStore: r.store}, Link: true, LinkHeader: "link"}
	r.enqueue(noise(2*limit), producer.Header("tenant", "a"))
	require.Contains(t, r.waiting()[0].Headers["link"], "for=168h0m0s&sig="+signature)
	var info job.Info
	r.work = func(ctx context.Context, _ Blob) error { info, _ = job.InfoFrom(ctx); return nil }
	r.drain(consumer.Options{})
	require.Equal(t, map[string]string{"tenant": "a"}, info.Headers)
}
