package amazon

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/millrace/millrace/queue"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

// hangUp is a server that never answers.
func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func refuse(status int, code string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code></Error></ErrorResponse>", code)
	}
}

// assumingARole is a config whose credentials come from an STS that handler plays.
func assumingARole(t *testing.T, handler http.HandlerFunc) *aws.Config {
	server := serve(t, handler)
	client := sts.New(sts.Options{
		Region: "us-east-1", BaseEndpoint: &server.URL, HTTPClient: server.Client(), Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider("key", "secret", ""),
	})
	return &aws.Config{Region: "us-east-1", Credentials: aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(client, "arn:aws:iam::123456789012:role/worker"))}
}

func TestPassingFaultOfSTSIsWaitedFor(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"unavailable": refuse(http.StatusServiceUnavailable, "ServiceUnavailable"),
		"throttled":   refuse(http.StatusBadRequest, "Throttling"),
		"silent":      hangUp,
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			_, err := Config(t.Context(), assumingARole(t, func(w http.ResponseWriter, r *http.Request) {
				if calls.Add(1) == 1 {
					fault(w, r)
					return
				}
				fmt.Fprint(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>a</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
					<SessionToken>t</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`)
			}))
			require.NoError(t, err)

			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			cfg, err := Config(ctx, assumingARole(t, fault))
			assert.NotNil(t, cfg)
			require.ErrorContains(t, err, "is failing")
			assert.False(t, queue.IsPermanent(err), "a worker goes on waiting")
		})
	}
}

func TestMissingOrRefusedCredentialsArePermanent(t *testing.T) {
	server := serve(t, hangUp)
	noInstance := ec2rolecreds.New(func(o *ec2rolecreds.Options) {
		o.Client = imds.New(imds.Options{Endpoint: server.URL, HTTPClient: server.Client(), Retryer: aws.NopRetryer{}, ClientEnableState: imds.ClientEnabled})
	})
	for _, cfg := range []*aws.Config{assumingARole(t, refuse(http.StatusForbidden, "AccessDenied")), {Region: "us-east-1", Credentials: noInstance}} {
		_, err := Config(t.Context(), cfg)
		require.ErrorContains(t, err, "found no AWS credentials")
		assert.True(t, queue.IsPermanent(err))
	}
}
