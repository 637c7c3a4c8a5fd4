package azure

import (
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
)

// serviceLabel finds the service's name in an address such as https://acme.blob.core.windows.net.
var serviceLabel = regexp.MustCompile(`(?i)^([^/]*//[^/?]+?\.)(?:blob|queue)\.`)

// inAccountOf returns the address of this service in the account that has the given address, since one
// variable has to serve both a queue and a store. An address that names no service stays as it is.
func (s Service) inAccountOf(address string) string {
	return serviceLabel.ReplaceAllString(address, "${1}"+strings.ToLower(string(s))+".")
}

// DefaultCredential returns the default Entra identity, which signs in to the cloud that address
// is in. The address is a URL or a host.
func DefaultCredential(address string) (azcore.TokenCredential, error) {
	return azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
		ClientOptions: azcore.ClientOptions{Cloud: cloudOf(address)},
	})
}

// cloudOf returns the national cloud that address is in. The zero value leaves the choice to the
// SDK, which takes AZURE_AUTHORITY_HOST or else the public cloud.
func cloudOf(address string) cloud.Configuration {
	host := strings.ToLower(address)
	if u, err := url.Parse(host); err == nil && u.Host != "" {
		host = u.Hostname()
	}
	switch {
	case os.Getenv("AZURE_AUTHORITY_HOST") != "":
	case strings.HasSuffix(host, ".usgovcloudapi.net"):
		return cloud.AzureGovernment
	case strings.HasSuffix(host, ".chinacloudapi.cn"):
		return cloud.AzureChina
	}
	return cloud.Configuration{}
}
