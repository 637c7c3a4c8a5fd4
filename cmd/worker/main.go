// Command worker runs and manages background jobs on any back end:
//
//	worker enqueue HelloWho Who=World
//	worker run --until-empty
//
// A config file maps other job names to commands and HTTP endpoints. See docs/worker.md.
package main

import (
	"context"
	"fmt"
	"strings"
	"unicode"

	"github.com/millrace/millrace/daemon"
	"github.com/millrace/millrace/job"
)

// HelloWho greets someone, to show that a queue works.
type HelloWho struct{ Who string }

// Execute prints the greeting, without the characters that could steer a terminal.
func (h HelloWho) Execute(context.Context) error { //nolint:unparam // an unread greeting is no failure
	who := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, h.Who)
	fmt.Printf("Hello, %s!\n", who)
	return nil
}

func main() {
	var jobs job.Registry
	job.Register[HelloWho](&jobs)
	daemon.Main(&jobs)
}
