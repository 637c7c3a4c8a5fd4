package backend

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"strings"

	"github.com/millrace/millrace/daemon/internal/probe"
)

// Scratch returns the address of a new queue beside this one, with the same parameters. Nothing
// that is sent to it reaches another queue.
func (a Address) Scratch() Address {
	mark := "-probe-" + strings.ToLower(rand.Text()[:8])
	a.MustExist, a.query = false, maps.Clone(a.query)
	switch a.scheme {
	case "sqlite":
		a.name += mark
	case "sqs":
		name, fifo := strings.CutSuffix(path.Base(a.name), ".fifo")
		if a.name = shorten(name) + mark; fifo {
			a.name += ".fifo"
		}
	case "servicebus":
		// A subscription gets a topic of its own, or the live subscribers would get the probe's jobs.
		if a.IsTopic() {
			a.query.Set("subscription", "probe")
		}
		a.query.Del("retry_queue")
		a.name, a.ServiceBus.Entity.LockDuration = a.name+mark, probe.Lease
	default:
		a.name = shorten(a.name) + mark
	}
	a.text = a.scheme + "://" + a.name
	return a
}

// shorten leaves room in a queue's name for the probe's mark and the dead-letter queue's suffix.
func shorten(name string) string { return strings.TrimRight(fmt.Sprintf("%.40s", name), "-") }

// Remove closes q, which was opened at a scratch address, and deletes it with its dead letters.
func (a Address) Remove(ctx context.Context, q Queue) error {
	if cloud, ok := q.(interface{ Delete(context.Context) error }); ok {
		return errors.Join(cloud.Delete(ctx), q.Close())
	}
	errs := []error{q.Close()}
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err := os.Remove(a.name + suffix); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// Needs returns the permissions that a step of the probe takes, or "" where there are none to name.
func (a Address) Needs(step probe.Step) string { return needs[a.scheme][step] }

const (
	storageRole = ", or the role Storage Queue Data Contributor"
	busOwner    = "the Manage right, or the role Azure Service Bus Data Owner, on the namespace"
	busWorker   = "the Listen and Send rights, or the roles Azure Service Bus Data Receiver and Sender"
)

var needs = map[string]map[probe.Step]string{
	"sqs": {
		probe.Create:     "sqs:GetQueueUrl and sqs:CreateQueue",
		probe.Send:       "sqs:SendMessage",
		probe.Run:        "sqs:ReceiveMessage and sqs:DeleteMessage",
		probe.Renewal:    "sqs:ChangeMessageVisibility",
		probe.Retry:      "sqs:SendMessage and sqs:DeleteMessage",
		probe.Delay:      "sqs:SendMessage, and on a FIFO queue sqs:ChangeMessageVisibility",
		probe.DeadLetter: "sqs:CreateQueue, sqs:SendMessage, sqs:ReceiveMessage and sqs:ChangeMessageVisibility on the dead-letter queue",
		probe.Redrive:    "sqs:DeleteMessage on the dead-letter queue",
		probe.Remove:     "sqs:DeleteQueue",
	},
	"azqueue": {
		probe.Create:     "an account SAS with the permission w" + storageRole,
		probe.Send:       "the SAS permission a" + storageRole,
		probe.Run:        "the SAS permission p" + storageRole,
		probe.Renewal:    "the SAS permission u" + storageRole,
		probe.Retry:      "the SAS permissions a and p" + storageRole,
		probe.Delay:      "the SAS permission a" + storageRole,
		probe.DeadLetter: "the SAS permissions a, u, p and w for the poison queue" + storageRole,
		probe.Redrive:    "the SAS permission p for the poison queue" + storageRole,
		probe.Remove:     "an account SAS with the permission d" + storageRole,
	},
	"servicebus": {
		probe.Create: busOwner, probe.Remove: busOwner,
		probe.Send: busWorker, probe.Run: busWorker, probe.Renewal: busWorker, probe.Retry: busWorker,
		probe.Delay: busWorker, probe.DeadLetter: busWorker, probe.Redrive: busWorker,
	},
}
