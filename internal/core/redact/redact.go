// Package redact hides credentials in text that is about to be logged or stored.
//
//	reason := redact.Passwords(err.Error())
package redact

import (
	"regexp"
	"strings"
)

// Mark stands where a password was.
const Mark = "[redacted]"

var (
	// inUserInfo allows for slashes that JSON has escaped, and for a password that holds an @ or a
	// slash of its own. Digits before a slash are a port.
	inUserInfo = regexp.MustCompile(`(:(?:\\*/){2}[^\s:/"\[]*:)(?:[^\s/"]+|\d*[^\s\d/?#"\\][^\s"@]*(?:@[^\s/"]*)?)@`)
	inQuery    = regexp.MustCompile(`(?i)((?:[?&;]|\\u0026)(?:password|passwd|pwd)=)[^\s&;"'\\]+`)
)

// Passwords returns text with the password of each URL hidden, before the host or in the query.
func Passwords(text string) string {
	if !strings.Contains(text, ":/") && !strings.Contains(text, `:\`) {
		return text
	}
	return inQuery.ReplaceAllString(inUserInfo.ReplaceAllString(text, "${1}"+Mark+"@"), "${1}"+Mark)
}

// Error returns an error that wraps err, and whose text is [Passwords] of err's.
func Error(err error) error { return redacted{err} }

type redacted struct{ error }

func (r redacted) Error() string { return Passwords(r.error.Error()) }
func (r redacted) Unwrap() error { return r.error }
