package azqueue

import (
	"bytes"
	"encoding/base64"
	"net/url"
	"strings"

	"github.com/millrace/millrace/internal/core/envelope"
	"github.com/millrace/millrace/internal/core/relay"
)

// wrapperMark opens a wrapper, which is stored data: the mark and the envelope's line, a line of
// URL-encoded headers, and then the body as it is.
//
//	millrace:v=1&f=1&id=42
//	tenant=acme
//	{"Job":"HelloWho","Properties":{"Who":"World"}}
const wrapperMark = envelope.Header + ":"

// maxEscapedBytes keeps a request, in which XML makes a quote five bytes, under the service's cap.
const maxEscapedBytes = 128 << 10

// content is what a message's text holds.
type content struct {
	body    []byte
	headers map[string]string
	// envelope is nil if there is no wrapper.
	envelope *envelope.Envelope
	// plain reports that the text is not base64. Copies keep the form, so a body never grows.
	plain bool
}

// parseText reads any text, and loses nothing of it. Base64 that we would have written differently,
// and a wrapper of a later version, are therefore taken as part of the body.
func parseText(text string) content {
	data, ok := decodeBase64(text)
	if !ok {
		data = []byte(text)
	}
	c := unwrap(data)
	c.plain = !ok
	return c
}

func decodeBase64(text string) ([]byte, bool) {
	if strings.ContainsAny(text, "\r\n") {
		return nil, false
	}
	data, err := base64.StdEncoding.Strict().DecodeString(text)
	return data, err == nil
}

func unwrap(data []byte) content {
	bare := content{body: data}
	rest, ok := bytes.CutPrefix(data, []byte(wrapperMark))
	if !ok {
		return bare
	}
	parts := bytes.SplitN(rest, []byte("\n"), 3)
	if len(parts) < 3 {
		return bare
	}
	e, errEnvelope := envelope.Parse(string(parts[0]))
	values, errHeaders := url.ParseQuery(string(parts[1]))
	if errEnvelope != nil || errHeaders != nil {
		return bare
	}
	c := content{body: parts[2], envelope: &e}
	if len(values) > 0 {
		c.headers = make(map[string]string, len(values))
		for name := range values {
			c.headers[name] = values.Get(name)
		}
	}
	return c
}

func (c *content) text() string {
	data := c.body
	if c.envelope != nil {
		data = append([]byte(wrapperMark+c.envelope.String()+"\n"+c.headerLine()+"\n"), data...)
	}
	if c.plain {
		return string(data)
	}
	return base64.StdEncoding.EncodeToString(data)
}

func (c *content) headerLine() string {
	values := make(url.Values, len(c.headers))
	for name, value := range c.headers {
		values.Set(name, value)
	}
	return values.Encode()
}

// wrappedBytes is the size of the wrapper and body before base64, less the envelope's line.
func (c *content) wrappedBytes() int {
	return len(wrapperMark) + len(c.headerLine()) + len("\n\n") + len(c.body)
}

// room is the longest envelope's line that fits beside the body and headers.
func (c *content) room() int {
	if c.plain {
		return min(maxTextBytes-c.wrappedBytes(), (maxEscapedBytes-escapedBytes(c.body))/2-len(c.headerLine()))
	}
	return base64.StdEncoding.DecodedLen(maxTextBytes) - c.wrappedBytes()
}

// fitsPlain reports whether body, sent as text, comes back the same. XML cannot hold some
// characters and changes carriage returns, and text that is valid base64 would be decoded.
func fitsPlain(body []byte) bool {
	if len(body) > maxTextBytes || !relay.IsXMLText(body) || bytes.ContainsRune(body, '\r') ||
		len(bytes.TrimSpace(body)) < len(body) || escapedBytes(body) > maxEscapedBytes {
		return false
	}
	_, ambiguous := decodeBase64(string(body))
	return !ambiguous
}

// escapedBytes is the most that body takes in XML.
func escapedBytes(body []byte) int {
	size := len(body)
	for _, b := range body {
		switch b {
		case '"', '\'', '&', '<', '>', '\t', '\n', '\r':
			size += len("&#34;") - 1
		}
	}
	return size
}
