package daemon

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace/millrace/daemon/internal/config"
	"github.com/millrace/millrace/daemon/internal/output"
	"github.com/millrace/millrace/internal/core/units"
)

const settingMark = "setting"

// markSettings says that flags stand for keys of the config file, which checks their values. Each
// also gets a variable: --max-jobs is max_jobs and MILLRACE_MAX_JOBS.
func markSettings(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		markSetting(flags, name, strings.ReplaceAll(name, "-", "_"))
	}
}

func markSetting(flags *pflag.FlagSet, name, key string) {
	flags.Lookup(name).Annotations = map[string][]string{settingMark: {key}}
}

// fromVariable returns the override of a key, if its variable is set.
func fromVariable(key string) []config.Override {
	variable := "MILLRACE_" + strings.ToUpper(key)
	if os.Getenv(variable) == "" {
		return nil
	}
	return []config.Override{{Key: key, Value: os.Getenv(variable), Source: variable}}
}

func addCommonFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringP("config", "c", "", "the YAML `file` of settings and jobs (or MILLRACE_CONFIG; default ./worker.yaml, unless a queue's URL is given)")
	flags.String("queue", "", "the queue's `URL`, or its name in the config (or MILLRACE_QUEUE; default "+config.DefaultQueue+")")
	flags.String("store", "", "the `URL` of the store for large jobs and shared state: file://DIR, azblob://CONTAINER or s3://BUCKET (or MILLRACE_STORE)")
	flags.String("prefix", "", "a `path` such as production/tenant1/ before the names of Service Bus entities")
	flags.String("log-format", "", "the `format` of logs: text or json (default text)")
	flags.String("log-level", "", "the least `level` to log: debug, info, warn or error (default info)")
	markSettings(flags, "queue", "store", "prefix", "log-format", "log-level")
	complete(root, "log-format", "text", "json")
	complete(root, "log-level", "debug", "info", "warn", "error")
}

func complete(cmd *cobra.Command, flag string, choices ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}

// configure loads the settings: flags beat the environment, which beats the file.
func (a *app) configure(cmd *cobra.Command) (err error) {
	flags, needs := cmd.Flags(), needsOf(cmd)
	var overrides []config.Override
	if needs == nil || slices.Contains(needs, "dashboard_token") {
		overrides = fromVariable("dashboard_token") // it has no flag, as any user can read a process's arguments
	}
	flags.VisitAll(func(f *pflag.Flag) {
		switch keys, isSetting := f.Annotations[settingMark]; {
		case f.Changed && f.Value.String() == "":
			// It probably comes from a shell variable that is not set, and the default could be the wrong queue to purge.
			err = fmt.Errorf("--%s is empty; give it a value, or leave it out", f.Name)
		case isSetting && f.Changed:
			overrides = append(overrides, config.Override{Key: keys[0], Value: f.Value.String(), Source: "--" + f.Name})
		case isSetting:
			overrides = append(overrides, fromVariable(keys[0])...)
		}
	})
	if err != nil {
		return err
	}
	named := cmp.Or(flags.Lookup("config").Value.String(), os.Getenv("MILLRACE_CONFIG"))
	request := config.Request{File: named, Overrides: overrides, Needs: needs}
	if named == "" {
		request.File = localConfig(flags)
	}
	if needs == nil {
		request.CheckJob = a.checkJob
	}
	if a.config, err = config.Load(request); err != nil {
		return err
	}
	a.config.Consumer.Payloads.Compressor = a.options.Compressor
	a.log = output.NewLogger(a.stderr, a.config.LogLevel, a.config.LogJSON)
	a.logAssumptions(named, needs)
	return nil
}

// parsedFlag is a flag whose value is nil until it is given.
type parsedFlag[T any] struct {
	value *T
	text  string
	kind  string
	parse func(string) (T, error)
}

func newFlag[T any](cmd *cobra.Command, name, kind, usage string, parse func(string) (T, error)) *parsedFlag[T] {
	f := &parsedFlag[T]{kind: kind, parse: parse}
	cmd.Flags().Var(f, name, usage)
	return f
}

func durationFlag(cmd *cobra.Command, name, usage string) *parsedFlag[time.Duration] {
	return newFlag(cmd, name, "duration", usage, units.ParseDuration)
}

func (f *parsedFlag[T]) Set(text string) error {
	value, err := f.parse(text)
	f.value, f.text = &value, text
	return err
}

func (f *parsedFlag[T]) String() string { return f.text }
func (f *parsedFlag[T]) Type() string   { return f.kind }
