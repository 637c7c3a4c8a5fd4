package payload

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/queue"
)

// links is used without a client, which would follow redirects and quote the link in its errors.
// It keeps no idle connection, as nothing would close it.
var links = &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true, DisableKeepAlives: true}

// maxRefusalBytes is enough of a refusal's body to find its code.
const maxRefusalBytes = 1024

// sign returns a link to the payload of a job that is due at the given time.
func (o *Options) sign(ctx context.Context, key string, lifetime time.Duration, due time.Time) (link string, err error) {
	err = retry.Do(ctx, func(ctx context.Context) (err error) {
		link, err = o.Store.(Linker).Link(ctx, key, lifetime)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("signing the payload's link: %w", err)
	}
	if end, ok := expiry(link); ok && !due.Before(end) {
		return "", queue.Permanent(fmt.Errorf(
			"the payload's link would expire in %s, before the job is due: sign with credentials that last longer, or turn Link off and give consumers the Store",
			time.Until(end).Round(time.Second)))
	}
	return link, nil
}

// origin returns an entry of LinkHosts as scheme://host, or "" if it is anything more or less.
func origin(entry string) string {
	if entry = strings.TrimSpace(entry); !strings.Contains(entry, "://") {
		entry = "https://" + entry
	}
	u, err := url.Parse(entry)
	if err != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" || strings.Contains(u.Host, "*") {
		return ""
	}
	return originOf(u)
}

func originOf(u *url.URL) string {
	port := map[string]string{"https": ":443", "http": ":80"}[u.Scheme]
	if port == "" || u.Host == "" || u.User != nil {
		return ""
	}
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), port)
}

func (o *Options) allows(link string) bool {
	u, err := url.Parse(link)
	return err == nil && originOf(u) != "" && slices.ContainsFunc(o.LinkHosts, func(entry string) bool { return origin(entry) == originOf(u) })
}

// openLink opens a signed link. Its errors name only the host.
func (o *Options) openLink(ctx context.Context, link string) (io.ReadCloser, int64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, link, nil)
	if err != nil || originOf(request.URL) == "" {
		return nil, 0, fmt.Errorf("%w: its link is not an HTTP address", ErrBad)
	}
	host := originOf(request.URL)
	if !o.allows(link) {
		return nil, 0, fmt.Errorf("%w: its link leads to %.200q, which is not among the LinkHosts", ErrBad, host)
	}
	response, err := links.RoundTrip(request)
	if err != nil {
		return nil, 0, fmt.Errorf("following a link to %s: %w", host, err)
	}
	status := response.StatusCode
	if status == http.StatusOK {
		return response.Body, response.ContentLength, nil
	}
	refusal, _ := io.ReadAll(io.LimitReader(response.Body, maxRefusalBytes)) // the status may be enough
	_ = response.Body.Close()
	switch {
	case status == http.StatusNotFound, status == http.StatusGone:
		return nil, 0, ErrNotFound
	case status/100 == 3:
		return nil, 0, fmt.Errorf("%w: its link to %s redirects, and redirects are not followed", ErrBad, host)
	case status/100 == 4 && expired(link, refusal):
		return nil, 0, fmt.Errorf("%w: its link to %s has expired: give the consumer the Store, and redrive the job", ErrBad, host)
	case status == http.StatusForbidden:
		return nil, 0, fmt.Errorf("following a link to %s: it answered 403 Forbidden: %s", host, linkAdvice(request.URL))
	}
	return nil, 0, fmt.Errorf("following a link to %s: it answered %d %s", host, status, http.StatusText(status))
}

// linkAdvice says what makes a store refuse a link that has not expired.
func linkAdvice(link *url.URL) string {
	if link.Query().Has("X-Amz-Signature") {
		return "allow whoever signed it s3:GetObject and s3:ListBucket, and kms:Decrypt if the bucket has a KMS key"
	}
	return "check that whoever signed it may read blobs, that the account's firewall admits this machine, and that its SAS expiration policy allows LinkLifetime"
}

// expired tells a link that will never work again from a firewall's refusal, which may pass. A link
// to S3 also ends with its signer's session, which only the refusal tells.
func expired(link string, refusal []byte) bool {
	end, ok := expiry(link)
	return ok && time.Now().After(end) || bytes.Contains(refusal, []byte("<Code>ExpiredToken</Code>"))
}

// expiry reads when a link to Azure or S3 says that it ends.
func expiry(link string) (end time.Time, ok bool) {
	u, err := url.Parse(link)
	if err != nil {
		return end, false
	}
	query := u.Query()
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", time.DateOnly} {
		if end, err := time.Parse(layout, query.Get("se")); err == nil {
			return end, true
		}
	}
	signed, badDate := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
	lifetime, badLifetime := time.ParseDuration(query.Get("X-Amz-Expires") + "s")
	return signed.Add(lifetime), badDate == nil && badLifetime == nil
}
