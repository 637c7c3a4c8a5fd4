package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/daemon/internal/config"
	"github.com/millrace/millrace/daemon/internal/display"
	"github.com/millrace/millrace/daemon/internal/handler"
	"github.com/millrace/millrace/payload"
	"github.com/millrace/millrace/queue"
)

// checker is a driver that can compare the service's settings with what a worker needs.
type checker interface {
	Check(ctx context.Context) (warnings []string, err error)
}

func (a *app) checkCommand() *cobra.Command {
	return a.command("check", "Test the config, the credentials and the queue's settings", func(ctx context.Context, _ []string) error {
		if err := a.registerJobs(); err != nil {
			return err
		}
		a.reportConfig()
		if err := a.checkStore(ctx); err != nil {
			return err
		}
		return a.withQueues(ctx, a.config.Queues, func(queues []openQueue) error {
			for _, q := range queues {
				if err := a.checkQueue(ctx, q); err != nil {
					return fmt.Errorf("%s: %w", q.Name, err)
				}
			}
			return a.checkSchedules(ctx, queues)
		})
	})
}

func (a *app) report(format string, args ...any) {
	fmt.Fprintln(a.stdout, display.Line(fmt.Sprintf(format, args...)))
}

// reportConfig lists the jobs, and warns of what is allowed but is seldom meant.
func (a *app) reportConfig() {
	if a.config.File == "" {
		a.report("config: no file, so the defaults apply")
	} else {
		a.report("config: ok")
	}
	names := a.jobs.Names()
	for _, name := range names {
		a.report("job %s: %s", name, a.describeJob(name))
	}
	for _, j := range a.config.Jobs {
		if isPattern(j.Name) {
			a.report("job %s: warning: %s: names are not patterns, so this runs only jobs with this very name", j.Name, j.Place(""))
		}
		for _, next := range j.Then {
			if !a.isRegistered(next.Job) {
				a.report("job %s: warning: %s: this worker has no job named %s; %s", j.Name, j.Place("then"), next.Job, display.Suggest(next.Job, names))
			}
		}
	}
}

// describeJob leaves out arguments and all of a URL but its host, where secrets may be.
func (a *app) describeJob(name string) string {
	i := slices.IndexFunc(a.config.Jobs, func(j config.Job) bool { return j.Name == name })
	switch {
	case i >= 0 && a.config.Jobs[i].Exec != nil:
		return "exec " + filepath.Base(a.config.Jobs[i].Exec[0])
	case i >= 0 && a.config.Jobs[i].URL != nil:
		return "http " + handler.Origin(a.config.Jobs[i].URL)
	}
	return "built in"
}

// checkStore puts, gets and deletes a payload.
func (a *app) checkStore(ctx context.Context) error {
	if err := a.openStore(ctx); err != nil || a.store == nil {
		return err
	}
	payloads := *a.config.Consumer.Payloads
	payloads.OffloadIf, payloads.LinkHosts = nil, nil
	pointer := queue.Message{Body: []byte(rand.Text())}
	err := payloads.Offload(ctx, &pointer)
	if err == nil {
		restored := pointer // its checksum is verified
		err = cmp.Or(payloads.Restore(ctx, &restored, payload.Budget{}), payloads.Delete(ctx, &pointer))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", a.config.Store, err)
	}
	a.report("store %s: ok", a.config.Store)
	return nil
}

func (a *app) checkQueue(ctx context.Context, q openQueue) (err error) {
	var warnings []string
	if c, ok := q.driver.(checker); ok {
		warnings, err = c.Check(ctx)
	} else {
		_, err = q.driver.Counts(ctx)
	}
	for _, warning := range warnings {
		a.report("queue %s: warning: %s", q.Name, warning)
	}
	if err != nil {
		return err
	}
	if a.store != nil && !q.Address.IsSQLite() {
		a.report("queue %s: its shared state is in the store, under the name %s", q.Name, q.Address.Name())
	}
	a.report("queue %s: ok", q.Name)
	return nil
}
