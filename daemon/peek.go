package daemon

import (
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/daemon/internal/display"
	"github.com/millrace/millrace/queue"
)

const maxPeek = 100_000

type peekRow struct {
	ID       string    `json:"id"`
	Job      string    `json:"job"`
	Group    string    `json:"group,omitempty"`
	Failures int       `json:"failures"`
	Enqueued time.Time `json:"enqueued"`
	Due      time.Time `json:"due,omitzero"`
	Expires  time.Time `json:"expires,omitzero"`
	shownBody
}

func newPeekRow(m *queue.Message) peekRow {
	body, name := showBody(m.Body)
	return peekRow{m.ID, name, m.Group, m.Failures, m.Enqueued.UTC(), m.NotBefore.UTC(), m.Expires.UTC(), body}
}

func (a *app) peekCommand() *cobra.Command {
	var asJSON bool
	var limit int
	cmd := a.command("peek", "Show waiting jobs without taking them", func(ctx context.Context, _ []string) error {
		if limit < 1 || limit > maxPeek {
			return usagef("--limit must be from 1 to %d", maxPeek)
		}
		return a.withQueue(ctx, func(q openQueue) error {
			messages, err := q.driver.Peek(ctx, limit)
			if err != nil {
				return err
			}
			out := display.NewListing[peekRow](a.stdout, asJSON, "ID", "JOB", "FAILURES", "ENQUEUED", "DUE", "BODY")
			for _, m := range messages {
				row := newPeekRow(&m)
				out.Add(row, m.ID, row.Job, strconv.Itoa(m.Failures), showTime(m.Enqueued), showTime(m.NotBefore), row.Text)
			}
			return out.Close()
		})
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON Lines")
	cmd.Flags().IntVar(&limit, "limit", 32, "show up to `N` jobs")
	return needing(cmd, queueKeys)
}
