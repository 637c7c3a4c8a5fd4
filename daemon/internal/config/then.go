package config

import (
	"github.com/millrace/millrace/job"
)

// followUps reads one follow-up or a list of them.
func (c *Config) followUps(v value) ([]job.Descriptor, error) {
	if v.isList() {
		return list("[Notify]", c.followUp)(v)
	}
	d, err := c.followUp(v)
	return []job.Descriptor{d}, err
}

// followUp reads a job's name, or {job, properties}.
func (c *Config) followUp(v value) (d job.Descriptor, err error) {
	if v.isScalar() {
		d.Job, err = word(v)
	} else {
		err = v.read(fields{"job": into(&d.Job, word), "properties": into(&d.Properties, c.properties)})
	}
	if err != nil {
		return d, err
	}
	if _, err := job.Marshal(d); err != nil {
		return d, v.errorf("%w", err)
	}
	return d, nil
}

// checkFollowUps refuses a chain that comes back to a job, and so would never end.
func (c *Config) checkFollowUps() error {
	next := map[string][]job.Descriptor{}
	for _, j := range c.Jobs {
		next[j.Name] = j.Then
	}
	entered, left := map[string]bool{}, map[string]bool{}
	var loops func(name string) bool
	loops = func(name string) bool {
		if entered[name] {
			return !left[name]
		}
		entered[name] = true
		for _, d := range next[name] {
			if loops(d.Job) {
				return true
			}
		}
		left[name] = true
		return false
	}
	for _, j := range c.Jobs {
		if loops(j.Name) {
			return j.entry.at("then").errorf("these follow-ups go round for ever; to repeat a job, use schedules")
		}
	}
	return nil
}
