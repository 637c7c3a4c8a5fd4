package relay

import (
	"bytes"
	"unicode/utf8"
)

// IsXMLText reports whether data is UTF-8 that XML can hold, which is all that either service takes.
func IsXMLText(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool {
		return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF
	})
}
