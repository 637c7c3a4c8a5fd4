package azure

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/millrace/millrace/queue"
)

// urlQuery finds the query of an address in an error's text, which is where a SAS travels.
var urlQuery = regexp.MustCompile(`(://[^\s"?]*)\?[^\s"]*`)

const maxErrorRunes = 500

// ErrIncomplete is a reply that reports success, but lacks what the service always sends.
var ErrIncomplete = errors.New("the reply from Azure Storage is incomplete: if this lasts, check the endpoint and any proxy")

var advice = map[string]string{
	"AuthenticationFailed":               "check the account's name and key, or whether the SAS token has expired",
	"InvalidAuthenticationInfo":          "check that the Entra identity is in the storage account's tenant",
	"AuthorizationFailure":               "check the credential, and that the account's firewall admits this machine",
	"AuthorizationPermissionMismatch":    "give the identity a data role, or the SAS token a permission, that allows this",
	"BlobImmutableDueToPolicy":           "use a container with no immutability policy, since payloads are deleted and state is replaced",
	"KeyBasedAuthenticationNotPermitted": "the account refuses keys, so use an Entra identity",
}

// Error returns an SDK's error as one line that holds no SAS or key, marked with
// [queue.Permanent] if repeating the call cannot help. It wraps err, and returns nil for nil.
func Error(err error) error {
	if err == nil {
		return nil
	}
	text, permanent := describe(err)
	text = strings.Join(strings.Fields(urlQuery.ReplaceAllString(text, "$1")), " ")
	err = Reword(fmt.Sprintf("%.*s", maxErrorRunes, text), err)
	if permanent {
		return queue.Permanent(err)
	}
	return err
}

// Denied reports whether the service refused the credential, or refused it this call.
func Denied(err error) bool {
	response, ok := errors.AsType[*azcore.ResponseError](err)
	return ok && (response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden)
}

func describe(err error) (text string, permanent bool) {
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		// The body is left out: it can quote the request's signature.
		text = fmt.Sprintf("Azure Storage answered %d %s", response.StatusCode, cmp.Or(response.ErrorCode, http.StatusText(response.StatusCode)))
		if hint := advice[response.ErrorCode]; hint != "" {
			text += ": " + hint
		} else if Denied(err) {
			text += ": check the credential and what it allows"
		}
		return text, isRefusal(response.StatusCode) && !strings.HasSuffix(response.ErrorCode, "BeingDeleted")
	}
	if login, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok {
		text = "Entra sign-in failed: " + strings.ReplaceAll(login.Error(), "----", "")
		return text, login.RawResponse != nil && isRefusal(login.RawResponse.StatusCode)
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		// Not permanent: resolvers also say this while a network is coming up.
		return fmt.Sprintf("no host is named %s: check the account's name, or the namespace's", dns.Name), false
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return err.Error(), true
	}
	if _, ok := errors.AsType[net.Error](err); ok || errors.Is(err, context.Canceled) {
		return err.Error(), false
	}
	if strings.HasPrefix(err.Error(), "body download policy") {
		// The SDK would not repeat a POST whose reply broke off, but the call may have had its effect.
		return "the reply broke off: " + err.Error(), false
	}
	// The SDK marks its own refusals as not retriable, such as when it finds no identity.
	_, permanent = errors.AsType[nonRetriable](err)
	if strings.HasPrefix(err.Error(), "DefaultAzureCredential") {
		return "found no Entra identity: run `az login`, or give a connection string: " + err.Error(), permanent
	}
	return err.Error(), permanent
}

func isRefusal(status int) bool {
	return status < http.StatusInternalServerError && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests
}

type nonRetriable interface {
	error
	NonRetriable()
}

// Reword returns an error that has only this text, and that wraps the causes.
func Reword(text string, causes ...error) error { return &rewordedError{text, causes} }

type rewordedError struct {
	text   string
	causes []error
}

func (e *rewordedError) Error() string   { return e.text }
func (e *rewordedError) Unwrap() []error { return e.causes }
