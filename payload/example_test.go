package payload_test

import (
	"compress/lzw"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/payload/file"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
)

type Import struct{ CSV string }

func (i Import) Execute(context.Context) error {
	fmt.Println("importing", len(i.CSV), "bytes")
	return nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func tempDir() string {
	dir, err := os.MkdirTemp("", "payloads")
	check(err)
	return dir
}

func Example() {
	ctx, driver, dir := context.Background(), memory.New(), tempDir()
	defer os.RemoveAll(dir)
	var jobs job.Registry
	job.Register[Import](&jobs)

	store, err := file.Open(dir)
	check(err)
	payloads := &payload.Options{Store: store}
	payloads.OffloadIf = payload.Over(200_000) // optional: also store these, though they fit
	q := millrace.With(driver, &millrace.Options{Payloads: payloads})
	p := producer.New(q, nil)
	c := consumer.New(q, &jobs, nil)

	_, err = p.Enqueue(ctx, Import{CSV: strings.Repeat("a,b\n", 100_000)})
	check(err)
	before, _ := os.ReadDir(dir)
	check(c.Drain(ctx))
	after, _ := os.ReadDir(dir)
	fmt.Println("payloads:", len(before), "then", len(after))
	// Output:
	// importing 400000 bytes
	// payloads: 1 then 0
}

func ExampleOptions_name() {
	ctx, q, dir := context.Background(), memory.New(), tempDir()
	defer os.RemoveAll(dir)
	store, err := file.Open(dir)
	check(err)

	payloads := &payload.Options{
		Store:     store,
		OffloadIf: payload.Always(),
		Name:      func(m *queue.Message) string { return m.Headers["tenant"] + "/" + m.ID },
	}
	p := producer.New(q, &producer.Options{Payloads: payloads})
	_, err = p.Enqueue(ctx, Import{}, producer.ID("42"), producer.Header("tenant", "acme"))
	check(err)
	waiting, err := q.Peek(ctx, 1)
	check(err)
	fmt.Println(waiting[0].Headers["$attachment.blob"], payloads.Redact(waiting[0].Headers))
	// Output: acme/42 map[tenant:acme]
}

func ExampleForm() {
	payloads := &payload.Options{Form: payload.Prefixed, CompressIf: payload.Over(262_144)}
	for _, size := range []int{10, 300_000} {
		body, err := job.Marshal(Import{CSV: strings.Repeat("x", size)})
		check(err)
		m := queue.Message{Body: body}
		check(payloads.Pack(context.Background(), memory.New(), &m))
		fmt.Printf("%.6s\n", m.Body)
	}
	// Output:
	// 0|{"Jo
	// 1|H4sI
}

type LZW struct{}

func (LZW) Name() string { return "lzw" }

func (LZW) NewWriter(w io.Writer) (io.WriteCloser, error) { return lzw.NewWriter(w, lzw.LSB, 8), nil }

func (LZW) NewReader(r io.Reader) (io.ReadCloser, error) { return lzw.NewReader(r, lzw.LSB, 8), nil }

func ExampleCompressor() {
	ctx, payloads := context.Background(), &payload.Options{Compressor: LZW{}, CompressIf: payload.Always()}
	m := queue.Message{Body: []byte(`{"Job":"Import"}`)}
	check(payloads.Pack(ctx, memory.New(), &m))
	descriptor, err := payloads.Unpack(ctx, &m, payload.Budget{})
	check(err)
	fmt.Println(m.Headers, string(descriptor))
	// Output: map[millrace-compressor:lzw] {"Job":"Import"}
}

func ExampleOptions_Offload() {
	ctx, dir := context.Background(), tempDir()
	defer os.RemoveAll(dir)
	store, err := file.Open(dir)
	check(err)
	payloads := &payload.Options{Store: store}

	pointer := queue.Message{Body: []byte("any bytes")}
	check(payloads.Offload(ctx, &pointer)) // now send pointer.Body and pointer.Headers

	restored := pointer
	check(payloads.Restore(ctx, &restored, payload.Budget{}))
	check(payloads.Delete(ctx, &pointer)) // once the message is settled

	fmt.Printf("%q %q\n", pointer.Body, restored.Body)
	// Output: "" "any bytes"
}

func ExampleDisown() {
	dir := tempDir()
	defer os.RemoveAll(dir)
	store, err := file.Open(dir)
	check(err)
	payloads := &payload.Options{Store: store}
	pointer := queue.Message{Body: []byte("any bytes")}
	check(payloads.Offload(context.Background(), &pointer))

	forwarded := pointer
	payload.Disown(&forwarded)
	fmt.Println(payloads.Owns(&pointer), payloads.Owns(&forwarded))
	// Output: true false
}
