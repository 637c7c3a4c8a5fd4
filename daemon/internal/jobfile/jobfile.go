// Package jobfile reads the jobs that people give to `worker enqueue`: from a file, or as arguments.
//
//	entries, mistakes := jobfile.Parse(data, maxJobBytes)
package jobfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace/millrace/job"
)

// maxMistakes keeps a file of the wrong kind from filling the screen.
const maxMistakes = 20

// Entry is a job of a file.
type Entry struct {
	job.Descriptor
	// Line is where the job starts, from 1.
	Line int
}

// Parse reads descriptors, and arrays of them, one after another. If any job is bad it returns none,
// and the mistakes, each with the line on which its job starts.
func Parse(data []byte, maxJobBytes int) (entries []Entry, mistakes []error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, []error{fmt.Errorf("line 1: %w", err)}
	}
	// No job is shorter than this, so a file of blank lines reserves little.
	const shortest = len(`{"Job":"a"}`)
	lines := min(bytes.Count(text, []byte("\n")), len(text)/shortest) + 1
	s := scanner{rest: text, line: 1, maxJobBytes: maxJobBytes, entries: make([]Entry, 0, lines)}
	for s.skipSpace(); len(s.rest) > 0; s.skipSpace() {
		if s.take('[') {
			if err := s.array(); err != nil {
				s.note(err)
				break // nothing shows where its next job starts
			}
		} else if err := s.descriptor(); err != nil {
			s.note(err)
			s.skipToNextJob()
		}
	}
	if s.mistakes != nil {
		return nil, s.mistakes
	}
	return s.entries, nil
}

// scanner only finds where each job ends; job.Parse judges it.
type scanner struct {
	rest        []byte
	line        int
	maxJobBytes int
	entries     []Entry
	mistakes    []error
}

// note records a mistake at the current line. At one too many, it skips the rest of the file.
func (s *scanner) note(err error) {
	switch {
	case len(s.mistakes) < maxMistakes:
		s.mistakes = append(s.mistakes, fmt.Errorf("line %d: %w", s.line, err))
	case len(s.mistakes) == maxMistakes:
		s.mistakes, s.rest = append(s.mistakes, fmt.Errorf("line %d: there are more mistakes from here on", s.line)), nil
	}
}

// skipToNextJob goes on at the next line that starts with a brace, as those of JSON Lines do.
func (s *scanner) skipToNextJob() {
	if i := bytes.Index(s.rest, []byte("\n{")); i >= 0 {
		s.advance(i + 1)
	} else {
		s.rest = nil
	}
}

func (s *scanner) skipSpace() {
	// Files that were joined keep their byte order marks.
	rest := bytes.TrimLeft(s.rest, " \t\r\n\uFEFF")
	s.advance(len(s.rest) - len(rest))
}

func (s *scanner) advance(n int) {
	s.line += bytes.Count(s.rest[:n], []byte("\n"))
	s.rest = s.rest[n:]
}

func (s *scanner) take(c byte) bool {
	s.skipSpace()
	found := len(s.rest) > 0 && s.rest[0] == c
	if found {
		s.advance(1)
	}
	return found
}

func (s *scanner) array() error {
	for first := true; !s.take(']'); first = false {
		if len(s.rest) == 0 {
			return errors.New("the file ends inside an array: is it cut short?")
		}
		if !first && !s.take(',') {
			return errors.New("a comma or ] must follow each job of an array")
		}
		if s.take(']') {
			return errors.New("remove the comma after the array's last job")
		}
		if err := s.descriptor(); err != nil {
			return err
		}
	}
	return nil
}

// descriptor reads a job. It notes a bad one that is whole JSON, and returns any other mistake.
func (s *scanner) descriptor() error {
	if len(s.rest) == 0 || s.rest[0] != '{' {
		return fmt.Errorf(`expected a job such as {"Job":"HelloWho","Properties":{}}, and found %.1q`, s.rest[:min(len(s.rest), utf8.UTFMax)])
	}
	text := s.rest[:objectEnd(s.rest)]
	d, err := s.parse(text)
	switch {
	case err == nil:
		s.entries = append(s.entries, Entry{d, s.line})
	case json.Valid(text):
		s.note(err)
	default:
		return err
	}
	s.advance(min(len(text), len(s.rest)))
	return nil
}

func (s *scanner) parse(text []byte) (job.Descriptor, error) {
	if len(text) > s.maxJobBytes {
		return job.Descriptor{}, fmt.Errorf("the job is %d bytes, and max_job_bytes is %d", len(text), s.maxJobBytes)
	}
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return job.Descriptor{}, errors.New("the text is not UTF-8: save the file as UTF-8")
	}
	return job.Parse(text)
}

// objectEnd returns the length of the object that text starts with, or of all text if it is open.
func objectEnd(text []byte) int {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '{':
			depth++
		case c == '}':
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
	return len(text)
}
