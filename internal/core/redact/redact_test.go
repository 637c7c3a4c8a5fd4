package redact_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millrace/millrace/internal/core/redact"
)

func TestPasswordsAreHidden(t *testing.T) {
	for text, want := range map[string]string{
		"connect postgres://app:hunter2pass@db/prod: refused": "connect postgres://app:[redacted]@db/prod: refused",
		"redis://:hunter2@cache:6379/0":                       "redis://:[redacted]@cache:6379/0",
		"amqp://app:p@ss:w0rd@mq/":                            "amqp://app:[redacted]@mq/",
		"postgres://app@server:hunter2@db/prod":               "postgres://app@server:[redacted]@db/prod",
		`parse "mysql://app:ab/cd+e=@db/prod": invalid port`:  `parse "mysql://app:[redacted]@db/prod": invalid port`,
		`{"url":"https:\/\/app:hunter2@db\/x","to":"a@b"}`:    `{"url":"https:\/\/app:[redacted]@db\/x","to":"a@b"}`,
		"http://h:80/?next=ftp://app:hunter2@files/x":         "http://h:80/?next=ftp://app:[redacted]@files/x",
		"a://u:one@h/ b://u:two@h/":                           "a://u:[redacted]@h/ b://u:[redacted]@h/",
		"postgres://db/prod?user=app&password=hunter2&x=1":    "postgres://db/prod?user=app&password=[redacted]&x=1",
		"jdbc:sqlserver://db;user=app;Password=hunter2;":      "jdbc:sqlserver://db;user=app;Password=[redacted];",
	} {
		assert.Equal(t, want, redact.Passwords(text))
		assert.Equal(t, want, redact.Passwords(want))
	}
}

func TestOtherTextStays(t *testing.T) {
	for _, text := range []string{
		"", "mail to a@b: failed", "https://example.com:8080/users/a@b?x=1", `https:\/\/example.com:8080\/users\/a@b`,
		"ssh://git@example.com:22/repo", "http://[::1]:80/a@b", "http://example.com: a@b", `C:\jobs\a@b`,
	} {
		assert.Equal(t, text, redact.Passwords(text))
	}
}
