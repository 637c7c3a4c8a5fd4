package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
)

// maxRatio is the most that deflate can shrink anything.
const maxRatio = 1032

// gunzip expands into one buffer of the size that the trailer states. Where that is past belief or
// proves wrong, the first pass only measures, so a refusal never holds the expanded bytes.
func gunzip(body []byte, maxBytes, room int) ([]byte, error) {
	var out sink
	if len(body) >= 4 {
		stated := int64(binary.LittleEndian.Uint32(body[len(body)-4:]))
		if stated <= min(int64(maxBytes), int64(len(body))*maxRatio) {
			if stated > int64(room) {
				return nil, NeedsRoom(stated)
			}
			out.kept = make([]byte, 0, stated)
		}
	}
	out.limit = maxBytes
	err := inflate(&out, body)
	if err == nil && out.size > len(out.kept) {
		if out.size > room {
			return nil, NeedsRoom(out.size)
		}
		out = sink{kept: make([]byte, 0, out.size), limit: maxBytes}
		err = inflate(&out, body)
	}
	if errors.Is(err, errFull) {
		return nil, TooLarge(maxBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("the message's gzip data is damaged or cut short: %w", err)
	}
	return out.kept, nil
}

// inflate takes the members one by one, so that white space may follow the last.
func inflate(out io.Writer, body []byte) error {
	in := bytes.NewReader(body)
	var member gzip.Reader
	for len(bytes.TrimLeft(body[len(body)-in.Len():], space)) > 0 {
		if err := member.Reset(in); err != nil {
			return err
		}
		member.Multistream(false)
		if _, err := member.WriteTo(out); err != nil {
			return err
		}
	}
	return nil
}

var errFull = errors.New("over the limit")

// sink counts what is written, up to a limit, and keeps as much as kept has room for.
type sink struct {
	kept        []byte
	size, limit int
}

func (s *sink) Write(p []byte) (int, error) {
	if len(p) > s.limit-s.size {
		return 0, errFull
	}
	if s.size += len(p); s.size <= cap(s.kept) {
		s.kept = append(s.kept, p...)
	}
	return len(p), nil
}
