package process

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOrphansAreReapedAndNoExitStatusIsStolen(t *testing.T) {
	if !hasPidfds() {
		t.Skip("without pidfds, an orphan is left for a minute")
	}
	require.NoError(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	ctx, cancel := context.WithCancel(t.Context())
	var reaper sync.WaitGroup
	reaper.Go(func() { ReapOrphans(ctx) })
	defer reaper.Wait()
	defer cancel()

	// This one is a zombie for as long as the orphans are, as in a job that calls Wait late.
	ours := exec.Command("sh", "-c", "exit 7")
	require.NoError(t, ours.Start())
	require.NoError(t, unix.Waitid(unix.P_PID, ours.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))

	out, err := exec.Command("sh", "-c", "sleep 0.2 & echo $!; setsid sleep 0.2 & echo $!").Output()
	require.NoError(t, err)
	for pid := range strings.FieldsSeq(string(out)) {
		require.Eventually(t, func() bool {
			_, err := os.Stat(fmt.Sprint("/proc/", pid))
			return err != nil
		}, time.Minute, 20*time.Millisecond)
	}
	require.EqualError(t, ours.Wait(), "exit status 7")
}
