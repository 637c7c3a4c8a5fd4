package dashboard

import (
	"net/http"
	"strings"

	"github.com/millrace/millrace/queue"
)

type letterList struct {
	coverage
	paging
	Letters []letterRow `json:"letters"`
	// Group is the group that was asked for, if one was.
	Group *group `json:"group"`
}

type letterRow struct {
	Key      letterKey   `json:"key"`
	Job      string      `json:"job"`
	Class    queue.Class `json:"class"`
	Reason   string      `json:"reason"`
	Failures int         `json:"failures"`
	Died     int64       `json:"died"`
}

func rowOf(d *queue.DeadLetter) letterRow {
	return letterRow{keyOf(d), brief(d.Job), d.Class, brief(d.Reason), d.Failures, millis(d.Time)}
}

func (d *Dashboard) letters(r *http.Request) (letterList, error) {
	s, view, covered, err := d.look(r)
	if err != nil {
		return letterList{}, err
	}
	cause, err := s.cause(r.Context(), r.FormValue("group"))
	if err != nil {
		return letterList{}, err
	}
	filter := queue.DeadFilter{Job: r.FormValue("job"), Class: queue.Class(r.FormValue("class"))}
	if id := strings.TrimSpace(r.FormValue("id")); id != "" {
		filter.IDs = []string{id}
	}
	offset := offsetOf(r)
	page, total, err := view.DeadPage(r.Context(), filter, cause, offset, pageSize)
	list := letterList{coverage: covered, paging: pageOf(offset, total), Letters: []letterRow{}}
	if err == nil && list.Offset != offset {
		page, list.Total, err = view.DeadPage(r.Context(), filter, cause, list.Offset, pageSize)
	}
	for i := range page {
		list.Letters = append(list.Letters, rowOf(&page[i]))
	}
	if cause != nil {
		list.Group = new(s.describe(tally{*cause, list.Total}))
	}
	return list, err
}

type letterDetail struct {
	letterRow
	Bounces    int               `json:"bounces"`
	LostLeases int               `json:"lost_leases"`
	Enqueued   int64             `json:"enqueued"`
	Group      string            `json:"group"`
	Headers    map[string]string `json:"headers"`
	Body       body              `json:"body"`
}

func (d *Dashboard) letter(r *http.Request) (letterDetail, error) {
	_, view, _, err := d.look(r)
	if err != nil {
		return letterDetail{}, err
	}
	l, err := view.find(r.Context(), letterKey{r.FormValue("id"), r.FormValue("died")})
	if err != nil {
		return letterDetail{}, err
	}
	if l == nil {
		return letterDetail{}, refuse(http.StatusNotFound, "this dead letter is gone: it has been redriven or deleted")
	}
	detail := letterDetail{rowOf(&l.DeadLetter), l.Bounces, l.LostLeases, millis(l.Enqueued), hideSecrets(l.Group), map[string]string{}, l.body}
	detail.Reason = hideSecrets(l.Reason)
	for name, value := range l.Headers {
		detail.Headers[hideSecrets(name)] = redactHeader(value)
	}
	return detail, nil
}
