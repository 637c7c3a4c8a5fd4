package dashboard

import (
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/core/wire"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/queue"
)

// maxShown is the most of a body that is shown, and that decoding may expand it to.
const maxShown = 64 << 10

// letter is a dead letter with what is shown of its body in place of the body.
type letter struct {
	queue.DeadLetter
	body body
}

func newLetter(d queue.DeadLetter) *letter {
	shown := showBody(d.Body)
	d.Body = nil
	return &letter{d, shown}
}

// body is a message's body as the page shows it. JSON goes as text, so its numbers keep every digit.
type body struct {
	// Form says what Text is: the job's "properties", the whole message as "text", the "start" of
	// a long one, or "none" of one that is binary or too long to decode.
	Form string `json:"form"`
	Text string `json:"text"`
	// Job is the descriptor's, with the properties.
	Job      string `json:"job"`
	Bytes    int    `json:"bytes"`
	Redacted bool   `json:"redacted"`
}

func showBody(raw []byte) body {
	b := body{Form: "none", Bytes: len(raw)}
	var text string
	var decoded []byte
	if len(raw) <= 2*maxShown { // room for base64
		decoded, _ = wire.Decode(raw, maxShown) // what does not decode is shown as it is
	}
	switch {
	case decoded != nil:
		b.Form, text = "text", string(decoded)
		if descriptor, err := job.Parse(decoded); err == nil {
			b.Form, b.Job, text = "properties", hideSecrets(descriptor.Job), string(descriptor.Properties)
		}
	case len(raw) > maxShown && wire.Plain(raw):
		b.Form, text = "start", strings.ToValidUTF8(string(raw[:maxShown]), "")
	case len(raw) <= maxShown && utf8.Valid(raw):
		b.Form, text = "text", string(raw)
	}
	b.Text = hideSecrets(text)
	b.Redacted = b.Text != text
	return b
}
