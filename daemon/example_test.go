package daemon_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/daemon"
	"github.com/millrace/millrace/job"
)

type Resize struct{ Width int }

func (r Resize) Execute(context.Context) error {
	fmt.Println("resized to", r.Width)
	return nil
}

func ExampleMain() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	file, queue := filepath.Join(dir, "jobs.json"), "sqlite://"+filepath.Join(dir, "jobs.db")
	if err := os.WriteFile(file, []byte(`{"Job":"Resize","Properties":{"Width":640}}`), 0o600); err != nil {
		log.Fatal(err)
	}
	defer func(args []string) { os.Args = args }(os.Args)

	// What the shell would do.
	for _, os.Args = range [][]string{
		{"worker", "enqueue", "--queue", queue, "-f", file},
		{"worker", "run", "--queue", queue, "--until-empty", "--log-level", "warn"},
	} {
		var jobs job.Registry
		job.Register[Resize](&jobs)
		daemon.Main(&jobs)
	}
	// Output:
	// enqueued 1 job
	// resized to 640
}

// Report has a dependency, which only a running worker needs.
type Report struct {
	Month string

	db *sql.DB
}

func (r Report) Execute(ctx context.Context) error { return r.db.PingContext(ctx) }

func ExampleOptions() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	queue, database := "sqlite://"+filepath.Join(dir, "jobs.db"), filepath.Join(dir, "shop.db")
	defer func(args []string) { os.Args = args }(os.Args)

	// What the shell would do.
	for _, os.Args = range [][]string{
		{"worker", "enqueue", "--queue", queue, "Report", "Month=May", "--id", "may"},
		{"worker", "run", "--queue", queue, "--until-empty", "--log-level", "warn"},
	} {
		var jobs job.Registry
		var db *sql.DB
		job.RegisterFactory(&jobs, func() Report { return Report{db: db} })
		daemon.Main(&jobs, daemon.Options{
			Setup: func(ctx context.Context, w *daemon.Worker) (err error) {
				if db, err = sql.Open("sqlite", database); err != nil {
					return err
				}
				w.Cleanup(db.Close)
				return db.PingContext(ctx)
			},
			OnEnd: func(_ context.Context, e consumer.Ending) error {
				fmt.Println(e.Name, e.Status)
				return nil
			},
		})
	}
	// Output:
	// may
	// Report succeeded
}
