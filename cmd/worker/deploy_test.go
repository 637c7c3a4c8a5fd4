package main

import (
	"cmp"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

func deployed(t *testing.T, name string) string {
	data, err := os.ReadFile("../../deploy/" + name)
	require.NoError(t, err)
	return string(data)
}

func TestTheUnitRestartsAfterAnyExit(t *testing.T) {
	unit := deployed(t, "millrace.service")
	require.Regexp(t, `(?m)^Restart=always\s`, unit)
	require.NotContains(t, unit, "RestartPreventExitStatus")
}

func TestAPodThatIsScaledInFinishesItsJobs(t *testing.T) {
	manifest := deployed(t, "kubernetes.yaml")
	var config struct {
		Timeout      time.Duration
		DrainTimeout time.Duration `yaml:"drain_timeout"`
		Jobs         map[string]struct{ Timeout time.Duration }
	}
	require.NoError(t, yaml.Unmarshal([]byte(regexp.MustCompile(`(?s)worker.yaml: \|(.*?)---`).FindStringSubmatch(manifest)[1]), &config))
	require.NotEmpty(t, config.Jobs)
	for name, job := range config.Jobs {
		timeout := cmp.Or(job.Timeout, config.Timeout)
		require.Positive(t, timeout, name)
		require.Less(t, timeout, config.DrainTimeout, name)
	}
	seconds, err := strconv.Atoi(regexp.MustCompile(`terminationGracePeriodSeconds: (\d+)`).FindStringSubmatch(manifest)[1])
	require.NoError(t, err)
	require.Greater(t, time.Duration(seconds)*time.Second, config.DrainTimeout+6*time.Second)
}
