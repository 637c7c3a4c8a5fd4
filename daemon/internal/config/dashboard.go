package config

// minToken is the shortest token that the dashboard accepts.
const minToken = 16

func (c *Config) token(v value) (string, error) {
	s, err := c.confidential(v)
	if err == nil && len(s) < minToken {
		return "", v.errorf("is too short; use at least %d random characters, as from: openssl rand -hex 24", minToken)
	}
	c.hide(s)
	return s, err
}
