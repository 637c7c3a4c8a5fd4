package backend

import (
	"context"
	"errors"
	"log/slog"
	"path"
	"strings"

	"github.com/millrace/millrace/internal/core/probe"
	"github.com/millrace/millrace/internal/core/units"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/sqs"
)

var sqsDriver = driver{
	parameters: map[string][]string{"shared": flag, "poll": nil},
	open: func(ctx context.Context, a Address, log *slog.Logger) (_ Queue, err error) {
		options := sqs.Options{Shared: a.is("shared"), MustExist: a.MustExist, Logger: log}
		if a.query.Has("poll") {
			if options.Poll, err = units.ParseDuration(a.query.Get("poll")); err != nil {
				return nil, queue.Permanent(errors.New("the parameter poll must be a duration such as 20s"))
			}
		}
		return sqs.Open(ctx, a.name, &options)
	},
	canonical: func(a Address) string { return path.Base(a.name) },
	// A name may be the queue's own URL, and only two of those can be in different accounts.
	same: func(a, b Address) bool {
		if strings.Contains(a.name, "/") && strings.Contains(b.name, "/") {
			return a.name == b.name
		}
		return path.Base(a.name) == path.Base(b.name)
	},
	scratch: func(a *Address, mark string) {
		name, fifo := strings.CutSuffix(path.Base(a.name), ".fifo")
		if a.name = shorten(name) + mark; fifo {
			a.name += ".fifo"
		}
	},
	needs: map[probe.Step]string{
		probe.Create:     "sqs:GetQueueUrl and sqs:CreateQueue",
		probe.Send:       "sqs:SendMessage",
		probe.Run:        "sqs:ReceiveMessage and sqs:DeleteMessage",
		probe.Renewal:    "sqs:ChangeMessageVisibility",
		probe.Retry:      "sqs:ChangeMessageVisibility, sqs:SendMessage and sqs:DeleteMessage",
		probe.Delay:      "sqs:SendMessage, and on a FIFO queue sqs:ChangeMessageVisibility",
		probe.DeadLetter: "sqs:ChangeMessageVisibility, and on the dead-letter queue also sqs:CreateQueue, sqs:SendMessage and sqs:ReceiveMessage",
		probe.Redrive:    "sqs:DeleteMessage on the dead-letter queue",
		probe.Remove:     "sqs:DeleteQueue",
	},
}
