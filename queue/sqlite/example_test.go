package sqlite_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/sqlite"
)

func ExampleOpen() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "jobs")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	q, err := sqlite.Open(ctx, filepath.Join(dir, "jobs.db"), &sqlite.Options{Queue: "shipping"})
	if err != nil {
		log.Fatal(err)
	}
	defer q.Close()

	if _, err := producer.New(q, nil).Enqueue(ctx, ShipOrder{Order: 7}); err != nil {
		log.Fatal(err)
	}
	counts, err := q.Counts(ctx)
	fmt.Println(*counts.Ready, "ready", err)
	// Output: 1 ready <nil>
}

func ExampleQueue_Check() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "jobs.db")

	_, err = sqlite.Open(ctx, path, &sqlite.Options{MustExist: true})
	fmt.Println("missing:", errors.Is(err, queue.ErrNoQueue))

	q, err := sqlite.Open(ctx, path, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer q.Close()
	fmt.Println(q.Check(ctx))
	// Output:
	// missing: true
	// [] <nil>
}
