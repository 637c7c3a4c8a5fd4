// Package azure is what the Storage Queue driver and the blob store share: finding the account,
// connecting to it, and reporting its errors. Service Bus also uses the connection and the errors.
//
//	endpoint, err := account.Resolve(azure.Queue)
//	options, closeIdle := azure.ClientOptions()
package azure

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"

	"github.com/millrace/millrace/queue"
)

// Service is a part of a storage account.
type Service string

// The services, spelled as in a connection string.
const (
	Queue Service = "Queue"
	Blob  Service = "Blob"
)

// The account that every storage emulator has. Microsoft publishes its key.
const (
	emulatorAccount = "devstoreaccount1"
	emulatorKey     = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
)

var (
	emulatorPorts = map[Service]string{Blob: "10000", Queue: "10001"}
	accountName   = regexp.MustCompile(`^[a-z0-9]{3,24}$`)
)

// Account is how a user names a storage account: by ConnectionString, or by Name or URL with one
// of Key, SAS and Credential.
type Account struct {
	ConnectionString string
	Name             string
	// URL is the service's address, where it is not the public cloud's for Name.
	URL        string
	Key, SAS   string
	Credential azcore.TokenCredential
}

// Endpoint is what an SDK client is built from. With neither Key nor Credential, URL holds a SAS.
type Endpoint struct {
	// URL is the service's address. Add a queue's or container's name with runtime.JoinPaths.
	URL        string
	Name, Key  string
	Credential azcore.TokenCredential
}

// FromEnv reads AZURE_STORAGE_CONNECTION_STRING. Failing that, it reads AZURE_STORAGE_ACCOUNT and
// AZURE_STORAGE_SERVICE_ENDPOINT, with AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or, failing both,
// the default Entra identity.
func FromEnv(service Service) (Account, error) {
	get := func(name string) string { return strings.TrimSpace(os.Getenv("AZURE_STORAGE_" + name)) }
	if s := get("CONNECTION_STRING"); s != "" {
		return Account{ConnectionString: s}, nil
	}
	a := Account{Name: get("ACCOUNT"), URL: service.inAccountOf(get("SERVICE_ENDPOINT")), Key: get("KEY")}
	if a.Name == "" && a.URL == "" {
		return Account{}, queue.Permanent(errors.New("no storage account is set: set AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_ACCOUNT"))
	}
	if a.Key == "" {
		a.SAS = get("SAS_TOKEN")
	}
	if a.Key == "" && a.SAS == "" && !strings.Contains(a.URL, "?") {
		credential, err := DefaultCredential(a.URL)
		if err != nil {
			return Account{}, queue.Permanent(Error(err))
		}
		a.Credential = credential
	}
	return a, nil
}

// Resolve finds the service's address and credential. Its errors are permanent, and quote no
// setting, since a misplaced value may be a secret.
func (a Account) Resolve(service Service) (Endpoint, error) {
	endpoint, err := a.resolve(service)
	return endpoint, queue.Permanent(err)
}

func (a Account) resolve(service Service) (Endpoint, error) {
	scheme, suffix := "https", "core.windows.net"
	if a.ConnectionString != "" {
		if a.Name != "" || a.URL != "" || a.Key != "" || a.SAS != "" {
			return Endpoint{}, errors.New("give a connection string or an account, not both")
		}
		fields, err := parseConnectionString(a.ConnectionString, service)
		if err != nil {
			return Endpoint{}, err
		}
		a.Name, a.Key, a.SAS = fields["accountname"], fields["accountkey"], fields["sharedaccesssignature"]
		a.URL = fields[service.endpointField()]
		scheme, suffix = cmp.Or(fields["defaultendpointsprotocol"], scheme), cmp.Or(fields["endpointsuffix"], suffix)
	}

	switch {
	case a.Name == "" && a.URL == "":
		return Endpoint{}, fmt.Errorf("no storage account is set: give its name, or a connection string with AccountName or %sEndpoint", service)
	case a.Name != "" && !accountName.MatchString(a.Name):
		return Endpoint{}, errors.New("the storage account's name must be 3 to 24 lowercase letters and digits")
	case a.URL == "":
		a.URL = fmt.Sprintf("%s://%s.%s.%s", scheme, a.Name, strings.ToLower(string(service)), suffix)
	}
	address, err := url.Parse(a.URL)
	if err != nil || address.Host == "" || address.User != nil || address.Scheme != "https" && address.Scheme != "http" {
		return Endpoint{}, errors.New("the storage account's endpoint must be an https:// or http:// address")
	}
	a.SAS = cmp.Or(strings.TrimPrefix(a.SAS, "?"), address.RawQuery)
	address.RawQuery = ""

	switch {
	case a.Credential != nil && (a.Key != "" || a.SAS != ""):
		return Endpoint{}, errors.New("give an Entra credential, a key or a SAS token, and only one")
	case a.Credential != nil:
	case a.Key != "" && a.Name == "":
		return Endpoint{}, errors.New("an account key needs the account's name too")
	case a.Key != "":
		if _, err := base64.StdEncoding.DecodeString(a.Key); err != nil {
			return Endpoint{}, errors.New("the storage account's key is not base64: copy it again, whole")
		}
	case a.SAS != "":
		if values, err := url.ParseQuery(a.SAS); err != nil || values.Get("sig") == "" {
			return Endpoint{}, errors.New("the SAS token is malformed or has no sig: copy it again, whole")
		}
		address.RawQuery = a.SAS
	default:
		return Endpoint{}, errors.New("the storage account has no credential: give a key, a SAS token or an Entra credential")
	}
	return Endpoint{URL: address.String(), Name: a.Name, Key: a.Key, Credential: a.Credential}, nil
}

func (s Service) endpointField() string { return strings.ToLower(string(s)) + "endpoint" }

// parseConnectionString returns the fields by lowercase name. The SDKs' own parsers refuse
// UseDevelopmentStorage, and white space or another case that Azure's other tools accept.
func parseConnectionString(s string, service Service) (map[string]string, error) {
	fields := map[string]string{}
	// Quotes are left on by docker's --env-file and by cmd.exe.
	for field := range strings.SplitSeq(strings.Trim(strings.TrimSpace(s), `"'`), ";") {
		name, value, ok := strings.Cut(field, "=")
		if !ok && strings.TrimSpace(field) != "" {
			return nil, errors.New("the storage connection string must be Name=value pairs separated by semicolons")
		}
		fields[strings.ToLower(strings.TrimSpace(name))] = strings.TrimSpace(value)
	}
	if strings.EqualFold(fields["usedevelopmentstorage"], "true") {
		host := strings.TrimRight(cmp.Or(fields["developmentstorageproxyuri"], "http://127.0.0.1"), "/")
		fields["accountname"], fields["accountkey"] = emulatorAccount, emulatorKey
		fields[service.endpointField()] = host + ":" + emulatorPorts[service] + "/" + emulatorAccount
	}
	return fields, nil
}
