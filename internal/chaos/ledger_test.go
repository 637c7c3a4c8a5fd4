//go:build linux

package chaos

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

// ledgerMark starts the ledger's lines on a child's standard output.
const ledgerMark = "@"

type event byte

const (
	accepted  event = 'a'
	began     event = 'b'
	succeeded event = 's'
)

// ledger is what happened to each job, as the processes report it and not the queue.
type ledger struct {
	mu   sync.Mutex
	jobs map[int]*entry
	jobCounts
}

// jobCounts counts jobs, not runs.
type jobCounts struct {
	accepted, succeeded int
	// owed are accepted and have not succeeded.
	owed int
	// latest is the worker that last began a job.
	latest *process
}

type entry struct {
	accepted, succeeded bool
	runs                []run
}

type run struct {
	worker  *process
	attempt int
}

func (l *ledger) add(p *process, e event, n, attempt int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	j := l.jobs[n]
	if j == nil {
		j = &entry{}
		l.jobs[n] = j
	}
	switch {
	case e == began:
		j.runs, l.latest = append(j.runs, run{p, attempt}), p
	case e == accepted:
		j.accepted = true
		if l.accepted++; !j.succeeded {
			l.owed++
		}
	case !j.succeeded:
		j.succeeded = true
		if l.succeeded++; j.accepted {
			l.owed--
		}
	}
}

func (l *ledger) now() jobCounts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.jobCounts
}

// audit is the ledger's verdict.
type audit struct {
	// lost were accepted, and neither succeeded nor are dead letters.
	lost []int
	// repeats counts the runs beyond one for each attempt, and blamed says whose run went to waste.
	repeats int
	blamed  map[*process]int
}

func (l *ledger) audit(dead map[int]bool) audit {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := audit{blamed: map[*process]int{}}
	for n, j := range l.jobs {
		if j.accepted && !j.succeeded && !dead[n] {
			a.lost = append(a.lost, n)
		}
		if len(j.runs) > 1 {
			a.blame(j.runs)
		}
	}
	slices.Sort(a.lost)
	return a
}

// blame charges a job's needless runs to the workers that made them. A first attempt needs one run,
// and a retry as many as the attempt before it had, since each of those may have written a retry.
// The runs of workers that had faults are charged first, and then the earliest.
func (a *audit) blame(runs []run) {
	for attempt, spared := 1, 1; ; attempt++ {
		var faulty, sound []*process
		for _, r := range runs {
			switch {
			case r.attempt != attempt:
			case r.worker.faults > 0:
				faulty = append(faulty, r.worker)
			default:
				sound = append(sound, r.worker)
			}
		}
		workers := append(faulty, sound...)
		if len(workers) == 0 {
			return
		}
		for _, p := range workers[:max(0, len(workers)-spared)] {
			a.blamed[p]++
		}
		a.repeats, spared = a.repeats+len(workers)-1, len(workers)
	}
}

func TestTheLedgerFindsLossesAndBlamesRepeats(t *testing.T) {
	l := ledger{jobs: map[int]*entry{}}
	killed, sound := &process{faults: 1}, &process{}
	for n, runs := range map[int][]run{
		1: {{sound, 1}},
		2: {{sound, 1}, {killed, 1}},
		3: {{killed, 1}, {sound, 1}, {sound, 2}, {sound, 2}},
		4: {{sound, 1}, {sound, 1}},
	} {
		l.add(nil, accepted, n, 0)
		for _, r := range runs {
			l.add(r.worker, began, n, r.attempt)
			l.add(r.worker, succeeded, n, r.attempt)
		}
	}
	for n := 5; n <= 7; n++ {
		l.add(nil, accepted, n, 0)
	}
	l.add(killed, began, 6, 1)
	assert.Equal(t, audit{lost: []int{5, 6}, repeats: 4, blamed: map[*process]int{killed: 2, sound: 1}}, l.audit(map[int]bool{7: true}))
	assert.Equal(t, 3, l.now().owed)
}
