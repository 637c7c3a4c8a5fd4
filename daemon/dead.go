package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/daemon/internal/display"
	"github.com/millrace/millrace/internal/core/orphan"
	"github.com/millrace/millrace/internal/core/units"
	"github.com/millrace/millrace/queue"
)

var classes = []string{
	string(queue.FailedJob), string(queue.BadMessage), string(queue.UnknownJob), string(queue.LostLeases), string(queue.External),
}

func (a *app) deadCommand() *cobra.Command {
	return group("dead", "List, redrive or delete dead letters",
		a.deadListCommand(),
		a.deadChangeCommand(deadChange{queue.Revive, "redrive", "redrove", "Put dead letters back on the queue, with a fresh failure budget"}),
		a.deadChangeCommand(deadChange{queue.Discard, "purge", "purged", "Delete dead letters"}))
}

// addDeadFilter adds the flags that select dead letters, and returns what reads them.
func addDeadFilter(cmd *cobra.Command) func(ids []string) queue.DeadFilter {
	cmd.Args = cobra.ArbitraryArgs
	name := cmd.Flags().String("job", "", "only this job's `name`")
	age := durationFlag(cmd, "older-than", "only those set aside longer ago than this, such as 7d")
	class := newFlag(cmd, "class", "class", "only this class: "+strings.Join(classes, ", "), func(text string) (queue.Class, error) {
		if !slices.Contains(classes, text) {
			return "", errors.New(display.Suggest(text, classes))
		}
		return queue.Class(text), nil
	})
	complete(cmd, "class", classes...)
	return func(ids []string) queue.DeadFilter {
		filter := queue.DeadFilter{IDs: ids, Job: *name}
		if class.value != nil {
			filter.Class = *class.value
		}
		if age.value != nil {
			filter.Before = time.Now().Add(-*age.value)
		}
		return filter
	}
}

type deadRow struct {
	ID       string      `json:"id"`
	Job      string      `json:"job"`
	Class    queue.Class `json:"class"`
	Reason   string      `json:"reason"`
	Failures int         `json:"failures"`
	Time     time.Time   `json:"time"`
	shownBody
}

func (a *app) deadListCommand() *cobra.Command {
	var asJSON bool
	var limit uint
	var filter func([]string) queue.DeadFilter
	cmd := a.command("list [ID...]", "List dead letters", func(ctx context.Context, ids []string) error {
		return a.withQueue(ctx, func(q openQueue) error {
			// A cloud driver must get to release the letters that it holds.
			stop, abort, release := onSignals(ctx)
			defer release()
			out := display.NewListing[deadRow](a.stdout, asJSON, "ID", "JOB", "CLASS", "FAILURES", "TIME", "REASON")
			var shown uint
			_, err := q.driver.WalkDead(abort, filter(ids), func(d queue.DeadLetter) queue.Fate {
				body, name := showBody(d.Body)
				name = cmp.Or(d.Job, name)
				working := out.Add(deadRow{d.ID, name, d.Class, d.Reason, d.Failures, d.Time.UTC(), body},
					d.ID, name, string(d.Class), strconv.Itoa(d.Failures), showTime(d.Time), abridge(d.Reason))
				if shown++; shown == limit || !working || stop.Err() != nil {
					return queue.Stop
				}
				return queue.Keep
			})
			return cmp.Or(out.Close(), err, context.Cause(stop))
		})
	})
	filter = addDeadFilter(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON Lines, with whole reasons and bodies")
	cmd.Flags().UintVar(&limit, "limit", 0, "show up to `N` dead letters")
	return needing(cmd, queueKeys)
}

// abridge keeps a long reason's start, and its end, where a stack trace has the error.
func abridge(reason string) string {
	const head, tail = 30, 90
	runes := []rune(strings.Join(strings.Fields(reason), " "))
	if len(runes) <= head+tail {
		return string(runes)
	}
	return string(runes[:head]) + "…" + string(runes[len(runes)-tail:])
}

// deadChange is how redrive and purge differ.
type deadChange struct {
	fate              queue.Fate
	verb, past, short string
}

func (a *app) deadChangeCommand(change deadChange) *cobra.Command {
	var all, dryRun, yes bool
	var filter func([]string) queue.DeadFilter
	var pace *parsedFlag[float64]
	use := change.verb + " {ID... | --job NAME | --class CLASS | --older-than AGE | --all}"
	cmd := a.command(use, change.short, func(ctx context.Context, ids []string) error {
		f := filter(ids)
		if narrowed := len(ids) > 0 || f.Job != "" || f.Class != "" || !f.Before.IsZero(); narrowed == all {
			return usagef("say which dead letters: IDs, --job, --class and --older-than, or else --all alone")
		}
		limiter := rate.NewLimiter(rate.Inf, 1)
		if pace.value != nil && !dryRun {
			limiter = rate.NewLimiter(rate.Limit(*pace.value), 1)
		}
		if change.fate == queue.Discard && !dryRun {
			if err := a.openStoreToTidy(ctx); err != nil {
				return err
			}
		}
		return a.withQueue(ctx, func(q openQueue) error {
			if dryRun {
				return a.changeDead(ctx, q, f, deadChange{fate: queue.Keep, past: "would " + change.verb}, limiter)
			}
			if change.fate == queue.Discard && !yes {
				which := "the matching dead letters"
				if all {
					which = "every dead letter"
				}
				if err := a.confirm(which + " of " + q.Name); err != nil {
					return err
				}
			}
			return a.changeDead(ctx, q, f, change, limiter)
		})
	})
	filter = addDeadFilter(cmd)
	pace = newFlag(cmd, "rate", "rate", "go no faster than this, such as 10/s", units.ParseRate)
	cmd.Flags().BoolVar(&all, "all", false, "every dead letter")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "count them, and change nothing")
	addYesFlag(cmd, &yes)
	if change.fate == queue.Discard {
		return needing(cmd, queueKeys, storeKeys)
	}
	return needing(cmd, queueKeys)
}

func (a *app) changeDead(ctx context.Context, q openQueue, filter queue.DeadFilter, change deadChange, limiter *rate.Limiter) error {
	stop, abort, release := onSignals(ctx)
	defer release()
	progress := display.StartProgress(a.stderr, change.past+" %d dead letters so far")
	matched, found := 0, map[string]bool{}
	discarded := &orphan.List{Payloads: a.config.Consumer.Payloads}
	n, err := q.driver.WalkDead(abort, filter, func(d queue.DeadLetter) queue.Fate {
		if limiter.Wait(stop) != nil {
			return queue.Stop
		}
		if matched++; len(filter.IDs) > 0 {
			found[d.ID] = true
		}
		if change.fate == queue.Discard {
			discarded.Add(&d.Message)
		}
		progress.Add(1)
		return change.fate
	})
	progress.Stop()
	if change.fate == queue.Keep {
		n = matched
	}
	fmt.Fprintln(a.stdout, change.past, display.Count(n, "dead letter"))
	if err = cmp.Or(err, a.deleteOrphans(abort, q, discarded, discarded.AllGone(n, err)), context.Cause(stop)); err != nil {
		return err
	}
	if missing := slices.DeleteFunc(slices.Clone(filter.IDs), func(id string) bool { return found[id] }); len(missing) > 0 {
		return fmt.Errorf("no matching dead letter has the ID %s; see dead list", strings.Join(missing, ", "))
	}
	return nil
}
