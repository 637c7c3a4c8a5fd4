package send

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/queue"
)

// Failures holds the first failure of each ordered group.
type Failures map[string]error

// Note records what became of a job. One with no group holds back no other.
func (f Failures) Note(group string, err error) {
	if err != nil && group != "" && f[group] == nil {
		f[group] = err
	}
}

// Next is Note for a job that is still to be sent. It returns the job's own error, or else one that
// holds it back because an earlier job of its group has failed.
func (f Failures) Next(group string, err error) error {
	if err == nil && f[group] != nil {
		return queue.Permanent(fmt.Errorf("not sent, to keep its group in order after an earlier job failed: %w", f[group]))
	}
	f.Note(group, err)
	return err
}

// round is chunks that may be in flight together, as no two have the same group.
type round struct {
	chunks  []*chunk
	indexes []int // where their messages are in the caller's list
}

// sendInOrder sends each group's first chunk, then each group's second, and so on, since batches that
// are in flight together can overtake one another. The chunks of a round share batches.
func (s *Sender) sendInOrder(ctx context.Context, messages []queue.Message, limits *queue.Limits) []queue.Sent {
	results, failures := make([]queue.Sent, len(messages)), Failures{}
	for _, r := range s.rounds(ctx, messages, limits) {
		for _, c := range r.chunks {
			if err := failures.Next(c.messages[0].Group, nil); err != nil {
				c.finish(err)
			}
		}
		for n, sent := range s.sendAtOnce(ctx, r.chunks, len(r.indexes), limits) {
			i := r.indexes[n]
			results[i] = sent
			failures.Note(messages[i].Group, sent.Err)
		}
	}
	return results
}

func (s *Sender) rounds(ctx context.Context, messages []queue.Message, limits *queue.Limits) (rounds []round) {
	members := map[string][]int{}
	for i := range messages {
		members[messages[i].Group] = append(members[messages[i].Group], i)
	}
	for i := range messages {
		indexes := members[messages[i].Group]
		if indexes[0] != i {
			continue // a group is taken whole, at its first message
		}
		group := make([]queue.Message, len(indexes))
		for n, index := range indexes {
			group[n] = messages[index]
		}
		for n, c := range s.split(ctx, group, limits) {
			if messages[i].Group == "" {
				n = 0
			}
			if n == len(rounds) {
				rounds = append(rounds, round{})
			}
			rounds[n].chunks = append(rounds[n].chunks, c)
			rounds[n].indexes, indexes = append(rounds[n].indexes, indexes[:len(c.messages)]...), indexes[len(c.messages):]
		}
	}
	return rounds
}
