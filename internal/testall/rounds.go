package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// heavy lists the packages whose tests fill the cores or stall a server, which has one thread.
// Beside them, the tests that hold leases of a few seconds would lose those.
var heavy = []string{"/millrace/payload", "/millrace/cmd/worker", "/millrace/internal/chaos"}

// list returns the import paths that the patterns match.
func list(ctx context.Context, patterns []string) ([]string, error) {
	cmd := exec.CommandContext(ctx, "go", append([]string{"list", "-find"}, patterns...)...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	return strings.Fields(string(out)), nil
}

// rounds puts each heavy package in a round of its own, after one round for all the others.
func rounds(packages []string) [][]string {
	all := [][]string{nil}
	for _, p := range packages {
		if slices.ContainsFunc(heavy, func(end string) bool { return strings.HasSuffix(p, end) }) {
			all = append(all, []string{p})
		} else {
			all[0] = append(all[0], p)
		}
	}
	return slices.DeleteFunc(all, func(round []string) bool { return len(round) == 0 })
}
