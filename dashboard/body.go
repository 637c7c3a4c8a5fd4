package dashboard

import (
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/admin"
	"github.com/millrace/millrace/internal/core/wire"
	"github.com/millrace/millrace/queue"
)

// maxShown is the most of a body that is shown, and that decoding may expand it to.
const maxShown = 64 << 10

// letter is a dead letter with what is shown of its body in place of the body.
type letter struct {
	queue.DeadLetter
	body body
}

func newLetter(a *admin.Client, d queue.DeadLetter) *letter {
	shown := showBody(a, &d.Message)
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

func showBody(a *admin.Client, m *queue.Message) body {
	raw := m.Body
	b := body{Form: "none", Bytes: len(raw)}
	var text string
	var content admin.Content
	if len(raw) <= 2*maxShown { // room for base64
		content = a.Show(m, maxShown)
	}
	switch {
	case content.Job != "":
		b.Form, b.Job, text = "properties", hideSecrets(content.Job), string(content.Properties)
	case content.Text != nil:
		b.Form, text = "text", string(content.Text)
	case len(raw) > maxShown && wire.Plain(raw):
		b.Form, text = "start", strings.ToValidUTF8(string(raw[:maxShown]), "")
	case len(raw) <= maxShown && utf8.Valid(raw):
		b.Form, text = "text", string(raw)
	}
	b.Text = hideSecrets(text)
	b.Redacted = b.Text != text
	return b
}
