package wire

import (
	"bytes"
	"errors"

	"golang.org/x/text/encoding/unicode"
)

// fromUTF16 converts text that starts with a byte order mark.
func fromUTF16(body []byte, maxBytes int) ([]byte, error) {
	if len(body)/2-1 > maxBytes {
		return nil, TooLarge(maxBytes)
	}
	order := unicode.LittleEndian
	if body[0] == 0xfe {
		order = unicode.BigEndian
	}
	utf16 := unicode.UTF16(order, unicode.ExpectBOM)
	text, err := utf16.NewDecoder().Bytes(body)
	// The decoder writes U+FFFD for damage, which only the way back tells from a real U+FFFD.
	same := body
	if err == nil && bytes.Contains(text, []byte("\uFFFD")) {
		same, err = utf16.NewEncoder().Bytes(text)
	}
	if err != nil || !bytes.Equal(same, body) {
		return nil, errors.New("the message has a UTF-16 byte order mark, but is not valid UTF-16")
	}
	return text, nil
}
