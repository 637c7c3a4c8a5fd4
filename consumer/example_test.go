package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/millrace/millrace/behavior"
	"github.com/millrace/millrace/consumer"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue"
	"github.com/millrace/millrace/queue/memory"
	"github.com/millrace/millrace/strategy"
)

type HelloWho struct{ Who string }

func (h HelloWho) Execute(context.Context) error {
	if h.Who == "" {
		return errors.New("nobody to greet")
	}
	fmt.Printf("Hello, %s!\n", h.Who)
	return nil
}

func greet(q queue.Queue, who string, options ...producer.Option) {
	if _, err := producer.New(q, nil).Enqueue(context.Background(), HelloWho{Who: who}, options...); err != nil {
		log.Fatal(err)
	}
}

func ExampleConsumer_Run() {
	q := memory.New()
	greet(q, "World")
	// A service would use signal.NotifyContext.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()

	var jobs job.Registry
	job.Register[HelloWho](&jobs)
	err := consumer.New(q, &jobs, nil).Run(ctx)

	fmt.Println(err)
	// Output:
	// Hello, World!
	// <nil>
}

func ExampleConsumer_One() {
	ctx, q := context.Background(), memory.New()
	greet(q, "World")
	var jobs job.Registry
	job.Register[HelloWho](&jobs)
	c := consumer.New(q, &jobs, nil)

	for range 2 {
		result, err := c.One(ctx, strategy.Simple(3, 10*time.Millisecond))
		fmt.Println(result, err)
	}
	// Output:
	// Hello, World!
	// succeeded <nil>
	// none <nil>
}

func ExampleConsumer_Drain() {
	ctx, q := context.Background(), memory.New()
	greet(q, "")
	var jobs job.Registry
	job.Register[HelloWho](&jobs)

	c := consumer.New(q, &jobs, &consumer.Options{
		Timeout:    time.Minute,
		FailedJob:  behavior.RequeueUntil(3, behavior.ActionDeadLetter, nil),
		UnknownJob: behavior.Requeue(strategy.Simple(1, time.Minute)),
	})
	// Drain leaves a retry that is not yet due, so skip each wait.
	for q.SkipDelay() {
		if err := c.Drain(ctx); err != nil {
			log.Fatal(err)
		}
	}

	for letter, err := range queue.ListDead(ctx, q, queue.DeadFilter{Job: "HelloWho"}) {
		fmt.Println(letter.Class, letter.Failures, letter.Reason, err)
	}
	fmt.Println(queue.Redrive(ctx, q, queue.DeadFilter{Job: "HelloWho"}))

	fmt.Println(c.Stats().Snapshot().Jobs["HelloWho"].Failed)
	// Output:
	// failed-job 3 nobody to greet <nil>
	// 1 <nil>
	// 3
}

func Example_orderedGroup() {
	ctx, q := context.Background(), memory.New()
	p := producer.New(q, nil)
	var jobs job.Registry
	job.Register[HelloWho](&jobs)

	steps := []job.Job{HelloWho{Who: "first"}, HelloWho{Who: "second"}}
	_, err := p.EnqueueAll(ctx, steps, producer.Group("customer-42"))

	fmt.Println(err, consumer.New(q, &jobs, nil).Drain(ctx))
	// Output:
	// Hello, first!
	// Hello, second!
	// <nil> <nil>
}
