// Package amazon holds what the SQS driver and the S3 store share: settings, connections and errors.
//
//	cfg, err := amazon.Config(ctx, nil)
package amazon

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// idleConnections covers a busy worker's calls. With the SDK's ten, most calls in a burst
// would open a new connection.
const idleConnections = 256

// Config returns cfg, or the SDK's usual settings for nil, once it has a region and yields
// credentials. Its error is [queue.Permanent], unless the source of the credentials is down. Then
// it returns the settings too, for a caller that can start without an answer.
func Config(ctx context.Context, cfg *aws.Config) (*aws.Config, error) {
	if cfg == nil {
		ctx, cancel := context.WithTimeout(ctx, retry.CallTimeout)
		defer cancel()
		loaded, err := config.LoadDefaultConfig(ctx)
		if err != nil {
			return nil, queue.Permanent(fmt.Errorf("read the AWS settings: %w", oneLine(err)))
		}
		cfg = &loaded
	}
	if cfg.Region == "" {
		return nil, queue.Permanent(errors.New("no AWS region is set: set AWS_REGION"))
	}
	if cfg.Credentials == nil || aws.IsCredentialsProvider(cfg.Credentials, aws.AnonymousCredentials{}) {
		return cfg, nil
	}
	err := retry.Do(ctx, func(ctx context.Context) error {
		_, err := cfg.Credentials.Retrieve(ctx)
		switch {
		case err == nil:
			return nil
		case sourceIsDown(err):
			return fmt.Errorf("the source of the AWS credentials is failing: %w", oneLine(err))
		}
		return queue.Permanent(fmt.Errorf("found no AWS credentials: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY: %w", oneLine(err)))
	})
	if queue.IsPermanent(err) {
		return nil, err
	}
	return cfg, err
}

// Pool replaces the SDK's standard HTTP client with one that keeps more connections, and can close
// them. It leaves a user's own client as it is.
func Pool(client aws.HTTPClient) (pooled aws.HTTPClient, closeIdle func()) {
	standard, ok := client.(*awshttp.BuildableClient)
	if !ok {
		return client, func() {}
	}
	transport := standard.GetTransport() // a copy, with AWS_CA_BUNDLE applied
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = idleConnections, idleConnections
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, transport.CloseIdleConnections
}
