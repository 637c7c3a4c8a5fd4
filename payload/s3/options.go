package s3

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/millrace/millrace/internal/core/amazon"
	"github.com/millrace/millrace/queue"
)

// Options says how to reach S3. With neither Config nor Client, the AWS SDK's usual settings
// apply, among them AWS_REGION, AWS_ENDPOINT_URL and AWS_ENDPOINT_URL_S3.
type Options struct {
	// Config holds the region, credentials and endpoint. Its retry settings are not used. With an
	// endpoint of its own, the bucket goes in the path, as other servers than Amazon's expect.
	Config *aws.Config
	// Client is the user's own client, which keeps its retry policy and stays open.
	Client *sdk.Client

	// MustExist keeps the store from creating the bucket, at Open or later. A missing one is then
	// an error that wraps [io/fs.ErrNotExist].
	MustExist bool
}

func (o *Options) connect(ctx context.Context) (client *sdk.Client, closeIdle func(), err error) {
	closeIdle = func() {}
	switch {
	case o.Client != nil && o.Config != nil:
		return nil, nil, queue.Permanent(errors.New("give an S3 client or a config, not both"))
	case o.Client != nil:
		return o.Client, closeIdle, nil
	}
	cfg, err := amazon.Config(ctx, o.Config)
	if cfg == nil || queue.IsPermanent(err) { // a source of credentials that is down is an outage like any other
		return nil, nil, err
	}
	client = sdk.NewFromConfig(*cfg, func(options *sdk.Options) {
		options.Retryer, options.RetryMaxAttempts = aws.NopRetryer{}, 0
		options.UsePathStyle = options.BaseEndpoint != nil
		// Payloads carry a checksum of their own, and not every server knows the SDK's.
		options.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		options.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		options.HTTPClient, closeIdle = amazon.Pool(options.HTTPClient)
	})
	return client, closeIdle, nil
}
