package dashboard

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/queue"
)

const (
	pageSize = 25
	// maxGroups is how many of the largest groups can be paged through, and maxJobChoices how many
	// job names the filter offers. They bound memory when every reason or name differs.
	maxGroups     = 1000
	maxJobChoices = 200
)

// search selects causes. Text is sought, in any case, in the job's name and the reason.
type search struct {
	Job   string
	Class queue.Class
	Text  string
}

func (s search) matcher() func(queue.Cause) bool {
	text := strings.ToLower(strings.TrimSpace(s.Text))
	plain, _, _ := strings.Cut(text, hidden) // a reason may be pasted as it was shown
	// What is hidden must not match, or a search could spell it out.
	holds := func(field string) bool {
		field = strings.ToLower(field)
		return strings.Contains(field, plain) && strings.Contains(hideSecrets(field), text)
	}
	return func(c queue.Cause) bool {
		return (s.Job == "" || s.Job == c.Job) && (s.Class == "" || s.Class == c.Class) &&
			(text == "" || holds(c.Job) || holds(c.Reason))
	}
}

type groupList struct {
	coverage
	paging
	Groups []group `json:"groups"`
	// Letters and AllGroups count what matches.
	Letters   int      `json:"letters"`
	AllGroups int      `json:"all_groups"`
	Jobs      []string `json:"jobs"`
}

type paging struct {
	Offset int `json:"offset"`
	Size   int `json:"size"`
	Total  int `json:"total"`
}

type group struct {
	Key     string      `json:"key"`
	Job     string      `json:"job"`
	Class   queue.Class `json:"class"`
	Reason  string      `json:"reason"`
	Letters int         `json:"letters"`
}

type tally struct {
	queue.Cause
	letters int
}

func (d *Dashboard) groups(r *http.Request) (groupList, error) {
	s, view, covered, err := d.look(r)
	if err != nil {
		return groupList{}, err
	}
	list := groupList{coverage: covered, Groups: []group{}, Jobs: []string{}}
	matches := search{r.FormValue("job"), queue.Class(r.FormValue("class")), r.FormValue("text")}.matcher()
	var largest []tally
	floor := 0 // a group no larger than this cannot be among the largest
	rank := func() {
		slices.SortStableFunc(largest, func(a, b tally) int { return cmp.Compare(b.letters, a.letters) })
		if len(largest) > maxGroups {
			largest, floor = largest[:maxGroups], largest[maxGroups-1].letters
		}
	}
	offered := map[string]bool{"": true}
	err = view.DeadCauses(r.Context(), func(cause queue.Cause, letters int) {
		if len(list.Jobs) < maxJobChoices && !offered[cause.Job] && brief(cause.Job) == cause.Job {
			list.Jobs, offered[cause.Job] = append(list.Jobs, cause.Job), true
		}
		if !matches(cause) {
			return
		}
		list.AllGroups++
		list.Letters += letters
		if letters > floor {
			if largest = append(largest, tally{cause, letters}); len(largest) == 2*maxGroups {
				rank()
			}
		}
	})
	rank()
	slices.Sort(list.Jobs)
	list.paging = pageOf(offsetOf(r), len(largest))
	for _, t := range largest[list.Offset:min(list.Offset+pageSize, len(largest))] {
		list.Groups = append(list.Groups, s.describe(t))
	}
	return list, err
}

func (s *source) describe(t tally) group {
	return group{s.causes.add(t.Cause), brief(t.Job), t.Class, brief(t.Reason), t.letters}
}

func offsetOf(r *http.Request) int {
	offset, _ := strconv.Atoi(r.FormValue("offset")) // anything else is the first page
	return max(offset, 0)
}

// pageOf moves an offset that is past the end, as after a delete, to the last page.
func pageOf(offset, total int) paging {
	return paging{min(offset, max(total-1, 0)) / pageSize * pageSize, pageSize, total}
}
