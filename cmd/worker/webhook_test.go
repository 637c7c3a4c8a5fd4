package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARequestIsSignedWithEverySecret(t *testing.T) {
	t.Parallel()
	keys := [][]byte{[]byte(strings.Repeat("new", 8)), []byte(strings.Repeat("old", 8))}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for _, key := range keys {
			mac := hmac.New(sha256.New, key)
			fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp"), body)
			assert.Contains(t, strings.Split(r.Header.Get("Webhook-Signature"), " "), "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
		}
	}))
	defer server.Close()
	dir := t.TempDir()
	config := fmt.Sprintf(`jobs: {Post: {http: %q, secret: [whsec_%s, %s]}}`,
		server.URL, base64.StdEncoding.EncodeToString(keys[0]), base64.StdEncoding.EncodeToString(keys[1]))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "w.yaml"), []byte(config), 0o600))
	require.NoError(t, worker(t, dir, nil, "enqueue", "Post").Run())
	out, err := worker(t, dir, nil, "run", "--config", "w.yaml", "--until-empty").CombinedOutput()
	require.NoError(t, err)
	require.Contains(t, string(out), "succeeded=1")
}
