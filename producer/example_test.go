package producer_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
	"github.com/millrace/millrace/queue/memory"
)

type HelloWho struct{ Who string }

func (h HelloWho) Execute(context.Context) error {
	fmt.Printf("Hello, %s!\n", h.Who)
	return nil
}

func ExampleProducer_Enqueue() {
	ctx, q := context.Background(), memory.New()

	p := producer.New(q, nil)
	id, err := p.Enqueue(ctx, HelloWho{Who: "World"}, producer.Delay(time.Minute), producer.TTL(time.Hour))
	if err != nil {
		log.Fatal(err)
	}

	messages, _ := q.Peek(ctx, 1)
	fmt.Println(id, string(messages[0].Body))
	// Output: 1 {"Job":"HelloWho","Properties":{"Who":"World"}}
}

func ExampleProducer_EnqueueAll() {
	ctx, p := context.Background(), producer.New(memory.New(), nil)

	results, err := p.EnqueueAll(ctx, []job.Job{
		HelloWho{Who: "Ada"},
		job.Descriptor{Job: "Resize", Properties: json.RawMessage(`{"Width":640}`)},
		job.Descriptor{}, // it has no name
	})
	for i, result := range results {
		fmt.Println(i, result.Err == nil)
	}

	fmt.Println(err != nil)
	// Output:
	// 0 true
	// 1 true
	// 2 false
	// true
}

func ExampleWithOptions() {
	ctx, q := context.Background(), memory.New()
	p := producer.New(q, nil)

	results, err := p.EnqueueAll(ctx, []job.Job{
		producer.WithOptions(HelloWho{Who: "Ada"}, producer.ID("ada"), producer.Group("london")),
		producer.WithOptions(HelloWho{Who: "Grace"}, producer.ID("grace"), producer.Delay(time.Hour)),
	}, producer.Header("campaign", "spring"))
	fmt.Println(results, err)

	messages, _ := q.Peek(ctx, 2)
	for _, m := range messages {
		fmt.Printf("%s %q %v %v\n", m.ID, m.Group, m.NotBefore.After(time.Now()), m.Headers)
	}
	// Output:
	// [{ada <nil>} {grace <nil>}] <nil>
	// ada "london" false map[campaign:spring]
	// grace "" true map[campaign:spring]
}

func ExampleOptionsOf() {
	j, options := producer.OptionsOf(producer.WithOptions(HelloWho{Who: "Ada"}, producer.ID("ada")))
	fmt.Println(j, len(options))
	// Output: {Ada} 1
}

func ExampleAt() {
	ctx, q := context.Background(), memory.New()
	midnight := time.Date(2100, time.January, 1, 0, 0, 0, 0, time.UTC)

	id, err := producer.New(q, nil).Enqueue(ctx, HelloWho{Who: "2100"}, producer.At(midnight), producer.ID("new-year"))

	messages, _ := q.Peek(ctx, 1)
	fmt.Println(id, messages[0].NotBefore.UTC(), err)
	// Output: new-year 2100-01-01 00:00:00 +0000 UTC <nil>
}

func ExampleCheck() {
	fmt.Println(producer.Check(HelloWho{Who: "World"}, producer.Delay(time.Hour)))
	fmt.Println(producer.Check(HelloWho{Who: "World"}, producer.Delay(time.Hour), producer.Group("ada")) != nil)
	// Output:
	// <nil>
	// true
}
