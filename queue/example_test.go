package queue_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
)

type Charge struct{ Card string }

func (c Charge) Execute(context.Context) error { return job.NoRetry(errors.New(c.Card)) }

// withDeadLetters returns a queue with a dead letter for each reason.
func withDeadLetters(reasons ...string) *memory.Queue {
	ctx, q := context.Background(), memory.New()
	for _, reason := range reasons {
		if _, err := producer.New(q, nil).Enqueue(ctx, Charge{Card: reason}); err != nil {
			log.Fatal(err)
		}
	}
	var jobs job.Registry
	job.Register[Charge](&jobs)
	if err := consumer.New(q, &jobs, nil).Drain(ctx); err != nil {
		log.Fatal(err)
	}
	return q
}

func ExampleListDead() {
	q := withDeadLetters("expired")

	for letter, err := range queue.ListDead(context.Background(), q, queue.DeadFilter{Class: queue.FailedJob}) {
		fmt.Println(letter.Job, letter.Reason, err)
	}
	// Output: Charge expired <nil>
}

func ExampleRedrive() {
	ctx, q := context.Background(), withDeadLetters("expired", "declined")

	fmt.Println(queue.Redrive(ctx, q, queue.DeadFilter{Reason: "declined"}))

	counts, err := q.Counts(ctx)
	fmt.Println(*counts.Ready, "ready and", *counts.Dead, "dead", err)
	// Output:
	// 1 <nil>
	// 1 ready and 1 dead <nil>
}

func ExamplePurgeDead() {
	q := withDeadLetters("expired", "declined")

	fmt.Println(queue.PurgeDead(context.Background(), q, queue.DeadFilter{}))
	// Output: 2 <nil>
}

func ExamplePermanent() {
	err := fmt.Errorf("send: %w", queue.Permanent(errors.New("access is denied")))

	fmt.Println(err, queue.IsPermanent(err))
	// Output: send: access is denied true
}

func ExampleAs() {
	var q queue.Queue = memory.New()
	_, canFind := queue.As[queue.Finder](q)
	_, isDatabase := queue.TransactorOf(q)
	fmt.Println(canFind, isDatabase)
	// Output: false true
}
