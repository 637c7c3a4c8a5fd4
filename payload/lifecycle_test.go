package payload_test

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/core/objectstate"
)

// deletes is what a set of lifecycle rules does to one object.
type deletes struct{ current, oldVersions bool }

const stateKey = objectstate.Folder + "/queue/key"

// readRecipe decodes the block of JSON in the docs that has the given start.
func readRecipe[T any](t *testing.T, start string) (recipe T) {
	t.Helper()
	page, err := os.ReadFile("../docs/payloads.md")
	require.NoError(t, err)
	block := regexp.MustCompile("```json\\s+(" + regexp.QuoteMeta(start) + "[^`]*)```").FindSubmatch(page)
	require.NotNil(t, block)
	require.NoError(t, json.Unmarshal(block[1], &recipe))
	return recipe
}

func TestTheS3RecipeFreesVersionsAndKeepsState(t *testing.T) {
	recipe := readRecipe[struct {
		Rules []struct {
			Filter                      struct{ Prefix string }
			Expiration                  struct{ Days int }
			NoncurrentVersionExpiration struct{ NoncurrentDays int }
		}
	}](t, `{"Rules"`)
	for key, want := range map[string]deletes{"jobs/7": {true, true}, stateKey: {false, true}, "invoices/7": {}} {
		var got deletes
		for _, rule := range recipe.Rules {
			if strings.HasPrefix(key, rule.Filter.Prefix) {
				got.current = got.current || rule.Expiration.Days > 0
				got.oldVersions = got.oldVersions || rule.NoncurrentVersionExpiration.NoncurrentDays > 0
			}
		}
		require.Equal(t, want, got, key)
	}
}

func TestTheAzureRecipeFreesVersionsAndKeepsState(t *testing.T) {
	recipe := readRecipe[struct {
		Rules []struct {
			Definition struct {
				Filters struct{ BlobTypes, PrefixMatch []string }
				Actions struct {
					BaseBlob, Version struct{ Delete map[string]int }
				}
			}
		}
	}](t, `{"rules"`)
	for blob, want := range map[struct{ kind, path string }]deletes{
		{"blockBlob", "attachments/jobs/7"}:       {true, true},
		{"appendBlob", "attachments/" + stateKey}: {false, true},
		{"blockBlob", "invoices/7"}:               {},
	} {
		var got deletes
		for _, rule := range recipe.Rules {
			filters, actions := rule.Definition.Filters, rule.Definition.Actions
			under := func(prefix string) bool { return strings.HasPrefix(blob.path, prefix) }
			if slices.Contains(filters.BlobTypes, blob.kind) && slices.ContainsFunc(filters.PrefixMatch, under) {
				got.current = got.current || len(actions.BaseBlob.Delete) > 0
				got.oldVersions = got.oldVersions || len(actions.Version.Delete) > 0
			}
		}
		require.Equal(t, want, got, blob)
	}
}
