package daemon

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/daemon/internal/display"
	"github.com/millrace/millrace/producer"
)

func (a *app) purgeCommand() *cobra.Command {
	var yes bool
	cmd := a.command("purge", "Delete every job on the queue, but not its dead letters", func(ctx context.Context, _ []string) error {
		return a.withStoreAndQueue(ctx, func(q openQueue) error {
			if err := a.confirm(yes, "Delete every job on "+q.Name); err != nil {
				return err
			}
			if err := q.driver.Purge(ctx); err != nil {
				return err
			}
			fmt.Fprintln(a.stdout, "purged", display.Line(q.Name))
			if a.store == nil {
				return nil
			}
			a.report("the payloads of purged jobs stay in %s", a.config.Store)
			if q.Address.IsSQLite() {
				return nil
			}
			if err := producer.New(q.driver, a.producerOptions(q)).FreeUniqueKeys(ctx); err != nil {
				return fmt.Errorf("freeing unique keys: %w", err)
			}
			return nil
		})
	})
	addYesFlag(cmd, &yes)
	return needing(cmd, queueKeys, storeKeys)
}

func addYesFlag(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "do not ask first on a terminal")
}

// confirm asks a person. A script is taken at its word.
func (a *app) confirm(yes bool, question string) error {
	if yes || !display.IsTerminal(a.stdin) {
		return nil
	}
	fmt.Fprintf(a.stderr, "%s? [y/N] ", display.Line(question))
	answer, _ := bufio.NewReader(a.stdin).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("cancelled; nothing was deleted")
	}
	return nil
}
