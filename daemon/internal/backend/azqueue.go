package backend

import (
	"context"
	"log/slog"

	"github.com/millrace/millrace/queue/azqueue"
)

var azqueueDriver = driver{
	parameters: map[string][]string{"encoding": {"base64", "text"}},
	open: func(ctx context.Context, a Address, log *slog.Logger) (Queue, error) {
		return azqueue.Open(ctx, a.name, &azqueue.Options{PlainText: a.query.Get("encoding") == "text", MustExist: a.MustExist, Logger: log})
	},
	same: func(a, b Address) bool { return a.name == b.name },
}
