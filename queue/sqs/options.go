package sqs

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/millrace/millrace/internal/core/amazon"
	"github.com/millrace/millrace/queue"
)

// Options says how to reach SQS. With neither Config nor Client, the AWS SDK's usual settings
// apply, AWS_REGION and AWS_ENDPOINT_URL among them.
type Options struct {
	// Config holds the region, credentials and endpoint. Its retry settings are not used.
	Config *aws.Config
	// Client is the user's own client, which keeps its retry policy and stays open.
	Client *sdk.Client

	// MustExist makes Open create nothing. A missing queue is then [queue.ErrNoQueue].
	MustExist bool

	// Poll is the longest long poll, from 2 to 20 seconds, which is the default. Polls last 4
	// seconds at most until the queue is idle.
	Poll time.Duration
	// Shared says that the queue subscribes to an SNS topic with raw message delivery, so that
	// payloads are kept for the other subscribers. Messages in an SNS envelope need no setting.
	Shared bool
	// Logger is told when a limit of the service cuts a job's lease or wait short, when the state is
	// failing, and of a dead letter that no consumer sees. The default is [slog.Default].
	Logger *slog.Logger
}

func (o *Options) connect(ctx context.Context) (client *sdk.Client, closeIdle func(), err error) {
	closeIdle = func() {}
	if o.Client != nil {
		if o.Config != nil {
			return nil, nil, queue.Permanent(errors.New("give an SQS client or a config, not both"))
		}
		return o.Client, closeIdle, nil
	}

	cfg, err := amazon.Config(ctx, o.Config)
	if err != nil {
		return nil, nil, err
	}
	client = sdk.NewFromConfig(*cfg, func(options *sdk.Options) {
		options.Retryer, options.RetryMaxAttempts = aws.NopRetryer{}, 0
		options.HTTPClient, closeIdle = amazon.Pool(options.HTTPClient)
	})
	return client, closeIdle, nil
}
