package daemon

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace/millrace/daemon/internal/config"
)

// The keys of the config, by what a command uses them for.
var (
	commonKeys    = []string{"log_format", "log_level", "prefix", "servicebus"}
	queueKeys     = []string{"queue", "queues"}
	storeKeys     = []string{"store", "payloads"}
	sendKeys      = append([]string{"max_job_bytes"}, storeKeys...)
	dashboardKeys = []string{"listen", "dashboard_token", "dashboard_read_only", "schedules"}
)

const needsMark = "needs"

// needing says that a command runs no job, and uses only these keys and the common ones.
func needing(cmd *cobra.Command, keys ...[]string) *cobra.Command {
	cmd.Annotations = map[string]string{needsMark: strings.Join(slices.Concat(append(keys, commonKeys)...), " ")}
	return cmd
}

// needsOf returns the keys that a command uses, or nil for all.
func needsOf(cmd *cobra.Command) []string {
	if keys, ok := cmd.Annotations[needsMark]; ok {
		return strings.Fields(keys)
	}
	return nil
}

// localConfig returns the config in the current folder, unless URLs say which queues are meant.
func localConfig(flags *pflag.FlagSet) string {
	isURL := func(flag, otherwise string) bool {
		f := flags.Lookup(flag)
		return f != nil && strings.Contains(cmp.Or(f.Value.String(), otherwise), "://")
	}
	if flags.Lookup("from") == nil && isURL("queue", os.Getenv("MILLRACE_QUEUE")) || isURL("from", "") && isURL("to", "") {
		return ""
	}
	for _, name := range []string{"worker.yaml", "worker.yml"} {
		// A broken link counts, so that it is reported and not passed over.
		if _, err := os.Lstat(name); err == nil {
			return name
		}
	}
	return ""
}

// logAssumptions says which config or queue is in use, where the user named none.
func (a *app) logAssumptions(namedConfig string, needs []string) {
	if a.config.File != namedConfig {
		a.log.Info("using the config in this folder", "config", a.config.File)
	}
	if namedConfig == "" || !a.config.Defaulted || needs != nil && !slices.Contains(needs, "queue") {
		return
	}
	here, _ := os.Getwd()
	if file, _ := filepath.Abs(namedConfig); filepath.Dir(file) != here {
		a.log.Warn("the config names no queue, so the queue is in the current folder and not beside the config", "queue", config.DefaultQueue, "folder", here)
	}
}
