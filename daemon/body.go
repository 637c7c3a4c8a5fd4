package daemon

import (
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/core/wire"
	"github.com/millrace/millrace/job"
)

// maxShown is the most that a body is expanded to for a listing.
const maxShown = 1 << 20

// shownBody is a message's body in a listing: a string, so that no JSON tool rounds its numbers.
type shownBody struct {
	Text string `json:"body"`
	// Bytes holds a body that is not text.
	Bytes []byte `json:"body_base64,omitempty"`
}

// showBody decodes a body where it can, and reads the job's name.
func showBody(body []byte) (shown shownBody, name string) {
	if decoded, err := wire.Decode(body, max(maxShown, len(body))); err == nil {
		if d, err := job.Parse(decoded); err == nil {
			body, name = decoded, d.Job
		}
	}
	if !utf8.Valid(body) {
		return shownBody{Bytes: body}, name
	}
	return shownBody{Text: string(body)}, name
}

func showTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}
