//go:build linux

package chaos

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"github.com/millrace/millrace/internal/core/retry"
	"github.com/millrace/millrace/job"
	"github.com/millrace/millrace/producer"
)

// Record is the job that writes to the ledger.
type Record struct {
	N    int
	Work time.Duration `json:",omitempty"`
	// Data is noise that follows from N.
	Data []byte `json:",omitempty"`
	// Flaky fails its first attempt, Broken is a dead letter until it is fixed, and Fatal kills its worker.
	Flaky, Broken, Fatal bool `json:",omitempty"`
}

func (r Record) Execute(ctx context.Context) error {
	if r.Broken && os.Getenv(fixedVariable) == "" {
		return job.NoRetry(errors.New("broken"))
	}
	info, _ := job.InfoFrom(ctx)
	note(began, r.N, info.Attempt)
	switch {
	case r.Fatal:
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	case r.Work > 0 && !retry.Sleep(ctx, r.Work):
		return ctx.Err()
	case r.Flaky && info.Attempt == 1:
		return errors.New("flaky")
	case len(r.Data) > 0 && !bytes.Equal(r.Data, noise(r.N, len(r.Data))):
		return job.NoRetry(errors.New("the data has changed"))
	}
	note(succeeded, r.N, info.Attempt)
	return nil
}

// ledgerPipe is standard output as the process got it, since a worker puts a buffer before os.Stdout.
var ledgerPipe = os.Stdout

// note writes a line of the ledger. Once the pipe has it, no kill can take it back.
func note(e event, n, attempt int) {
	fmt.Fprintf(ledgerPipe, "%s%c %d %d\n", ledgerMark, e, n, attempt)
}

func noise(n, size int) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], uint64(n))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(data)
	return data
}

// order asks for Count jobs like Record, numbered from its N.
type order struct {
	Record
	Count int
	// FlakyEvery makes every so many jobs flaky, and DataBytes is the size of each one's Data.
	FlakyEvery, DataBytes int
	// Batch is how many go in one call; the default is 10.
	Batch int
}

// enqueue tells accept of each job whose enqueue returned no error, and stops after any other.
func (o order) enqueue(ctx context.Context, p *producer.Producer, accept func(n int)) error {
	for first, end := o.N, o.N+o.Count; first < end; {
		jobs := make([]job.Job, min(cmp.Or(o.Batch, 10), end-first))
		for i := range jobs {
			r := o.Record
			r.N = first + i
			r.Flaky = o.FlakyEvery > 0 && r.N%o.FlakyEvery == 0
			if o.DataBytes > 0 {
				r.Data = noise(r.N, o.DataBytes)
			}
			jobs[i] = r
		}
		results, err := p.EnqueueAll(ctx, jobs)
		for i, result := range results {
			if result.Err == nil {
				accept(first + i)
			}
		}
		if err != nil {
			return err
		}
		first += len(jobs)
	}
	return nil
}
