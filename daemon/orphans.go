package daemon

import (
	"context"

	"github.com/millrace/millrace/daemon/internal/display"
	"github.com/millrace/millrace/internal/core/orphan"
	"github.com/millrace/millrace/payload"
)

// deletesPayloads reports whether deleting a dead letter of q may take its payload too.
func (a *app) deletesPayloads(q openQueue) bool {
	cleanup := a.config.Consumer.Payloads.Cleanup
	return cleanup == payload.DeleteAlways || cleanup == payload.DeleteUnshared && !q.Address.MayShare()
}

// deleteOrphans deletes the payloads of purged letters if nothing can need them, and says which it did.
func (a *app) deleteOrphans(ctx context.Context, q openQueue, orphans *orphan.List, allGone bool) error {
	switch count := display.Count(orphans.Len(), "payload"); {
	case orphans.Len() == 0:
	case !allGone, orphans.Payloads.Cleanup == payload.DeleteNever:
		a.report("kept %s", count)
	case !a.deletesPayloads(q):
		a.report("kept %s that a topic's other subscribers may need; if there are none, set cleanup: always under payloads", count)
	default:
		if err := orphans.Delete(ctx); err != nil {
			return err
		}
		a.report("deleted %s", count)
	}
	return nil
}
