package wire_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/core/wire"
	"github.com/millrace/millrace/job"
)

func ExampleDecode() {
	descriptor, err := wire.Decode([]byte("eyJKb2IiOiJFbXB0eSJ9"), wire.DefaultMaxBytes)
	fmt.Println(string(descriptor), err)
	// Output: {"Job":"Empty"} <nil>
}

func inBase64(body []byte) []byte { return base64.StdEncoding.AppendEncode(nil, body) }

func inGzip(body []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = w.Write(body)
	_ = w.Close()
	return out.Bytes()
}

func inUTF16(order binary.AppendByteOrder, body []byte) []byte {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + string(body))) {
		out = order.AppendUint16(out, unit)
	}
	return out
}

func inScheduler(body []byte) []byte {
	out := bytes.NewBufferString(`<?xml version="1.0" encoding="utf-16"?><StorageQueueMessage><Message>`)
	_ = xml.EscapeText(out, body)
	return append(out.Bytes(), "</Message></StorageQueueMessage>"...)
}

func hello(who string) []byte {
	return []byte(`{"Job":"HelloWho","Properties":{"Who":"` + who + `"}}`)
}

func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestAnyFormMayHoldAnyOther(t *testing.T) {
	toText := []func([]byte) []byte{
		inBase64,
		inScheduler,
		func(b []byte) []byte { return base64.RawStdEncoding.AppendEncode(nil, b) },
		func(b []byte) []byte { return append([]byte("0|"), b...) },
		func(b []byte) []byte { return append([]byte("1|"), inBase64(inGzip(b))...) },
		func(b []byte) []byte { return slices.Concat([]byte("\r\n "), b, []byte("\n")) },
	}
	toBytes := []func([]byte) []byte{
		bytes.Clone,
		inGzip,
		func(b []byte) []byte { return append(inGzip(b), '\n') },
		func(b []byte) []byte { return append(inGzip(b[:len(b)/2]), inGzip(b[len(b)/2:])...) },
		func(b []byte) []byte { return append([]byte("\uFEFF"), b...) },
		func(b []byte) []byte { return inUTF16(binary.LittleEndian, b) },
		func(b []byte) []byte { return inUTF16(binary.BigEndian, b) },
	}
	rapid.Check(t, func(t *rapid.T) {
		want := HelloWho{rapid.StringMatching(`(?:\x{FFFD}|[^\x{FFFE}\x{FFFF}])*`).Draw(t, "who")}
		body, err := job.Marshal(want)
		require.NoError(t, err)
		for _, wrap := range rapid.SliceOfN(rapid.SampledFrom(toText), 0, 2).Draw(t, "text forms") {
			body = wrap(body)
		}
		body = rapid.SampledFrom(toBytes).Draw(t, "byte form")(body)
		if rapid.Bool().Draw(t, "base64") {
			body = inBase64(body)
		}
		original := bytes.Clone(body)
		got, _, err := read(body)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Equal(t, original, body, "the body must stay intact for a requeue")
	})
}

func TestRefusals(t *testing.T) {
	damaged := inGzip(hello("x"))
	damaged[len(damaged)-6]++
	onion := hello("x")
	for range 9 {
		onion = inBase64(onion)
	}
	envelope := func(inner string) []byte { return []byte("<StorageQueueMessage>" + inner + "</StorageQueueMessage>") }
	for name, c := range map[string]struct {
		body []byte
		want string
	}{
		"empty":              {nil, "empty"},
		"marker alone":       {[]byte("0|"), "empty"},
		"Latin-1":            {hello("Zo\xeb"), "UTF-8"},
		"Latin-1 after BOM":  {append([]byte("\uFEFF"), hello("Zo\xeb")...), "UTF-8"},
		"Latin-1 in XML":     {envelope("<Message>" + string(hello("Zo\xeb")) + "</Message>"), "UTF-8"},
		"half a UTF-16 pair": {bytes.Replace(inUTF16(binary.BigEndian, hello("~")), []byte("\x00~"), []byte("\xd8\x00"), 1), "UTF-16"},
		"UTF-16 with no BOM": {inUTF16(binary.LittleEndian, hello("x"))[2:], "byte order mark"},
		"gzip checksum":      {damaged, "damaged"},
		"text after gzip":    {append(inGzip(hello("x")), "tail"...), "damaged"},
		"too many layers":    {onion, "layers"},
		"other XML":          {[]byte("<a><Message>{}</Message></a>"), "not an Azure Scheduler envelope"},
		"two Messages":       {envelope("<Message>{}</Message><Message>{}</Message>"), "one Message"},
		"markup in Message":  {envelope("<Message>" + string(hello("a<b>c</b>")) + "</Message>"), "only text"},
		"text after XML":     {append(inScheduler(hello("x")), 'x'), "text after"},
		"huge XML":           {inScheduler(hello(strings.Repeat("x", 1<<20))), "without an envelope"},
	} {
		_, _, err := read(c.body)
		assert.ErrorContains(t, err, c.want, name)
	}
}

func TestTheLimitIsExactInEveryForm(t *testing.T) {
	descriptor := hello(strings.Repeat("x", 5000))
	for _, body := range [][]byte{
		descriptor, inBase64(descriptor), inGzip(descriptor), inScheduler(descriptor), inUTF16(binary.LittleEndian, descriptor),
	} {
		got, err := wire.Decode(body, len(descriptor))
		require.NoError(t, err)
		assert.Equal(t, descriptor, got)
		_, err = wire.Decode(body, len(descriptor)-1)
		assert.ErrorContains(t, err, "over the limit")
	}
}

func TestPlainJSONIsNotCopied(t *testing.T) {
	body := append([]byte(" "), hello("x")...)
	got, err := wire.Decode(body, 0)
	require.NoError(t, err)
	assert.Same(t, &body[1], &got[0])
	assert.True(t, wire.Plain(body))
	assert.False(t, wire.Plain(inBase64(body)))
	assert.False(t, wire.Plain(nil))
}

func TestGzipMemory(t *testing.T) {
	const size, slack = 16 << 20, 1 << 20
	descriptor := hello(strings.Repeat("x", size))
	honest := inGzip(descriptor)
	understated := append(bytes.Clone(honest), inGzip(nil)...)
	for _, body := range [][]byte{honest, understated} {
		var got []byte
		var err error
		assert.Less(t, allocated(func() { got, err = wire.Decode(body, 0) }), size+slack)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(descriptor, got))

		assert.Less(t, allocated(func() { _, err = wire.Decode(body, size/2) }), slack)
		assert.ErrorContains(t, err, "over the limit")
	}

	overstated := inGzip(hello("x"))
	binary.LittleEndian.PutUint32(overstated[len(overstated)-4:], size)
	var err error
	assert.Less(t, allocated(func() { _, err = wire.Decode(overstated, 0) }), slack)
	assert.ErrorContains(t, err, "damaged")
}

func FuzzDecode(f *testing.F) {
	for _, m := range goodMessages {
		f.Add([]byte(m.body))
	}
	for _, m := range badMessages {
		f.Add([]byte(m.body))
	}
	f.Add(inGzip(hello("x")))
	f.Add(inUTF16(binary.BigEndian, hello("x")))
	f.Fuzz(func(t *testing.T, body []byte) {
		const limit = 4096
		original := bytes.Clone(body)
		descriptor, err := wire.Decode(body, limit)
		require.Equal(t, original, body)
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
			return
		}
		require.LessOrEqual(t, len(descriptor), limit)
		again, err := wire.Decode(inBase64(inGzip(descriptor)), limit)
		require.NoError(t, err)
		require.Equal(t, descriptor, again)
	})
}
