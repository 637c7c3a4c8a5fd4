package sqs_test

import (
	"context"
	"log"

	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/payload/s3"
	"github.com/millrace/millrace/queue/sqs"
)

func ExampleOpen() {
	ctx := context.Background()

	q, err := sqs.Open(ctx, "jobs", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer q.Close()
}

func ExampleOpen_fifo() {
	ctx := context.Background()

	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion("eu-central-2"))
	if err != nil {
		log.Fatal(err)
	}
	store, err := s3.Open(ctx, "my-bucket", &s3.Options{Config: &cfg})
	if err != nil {
		log.Fatal(err)
	}
	driver, err := sqs.Open(ctx, "orders.fifo", &sqs.Options{Config: &cfg})
	if err != nil {
		log.Fatal(err)
	}
	q := millrace.With(driver, &millrace.Options{State: store.State("orders.fifo")})
	defer q.Close()
}
