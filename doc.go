// Package millrace is the front page of a background job framework. Start with:
//
//   - [github.com/millrace/millrace/job] to define jobs,
//   - [github.com/millrace/millrace/queue/sqlite], or a cloud driver beside it, to open a queue,
//   - [github.com/millrace/millrace/producer] to enqueue,
//   - [github.com/millrace/millrace/consumer] to run jobs,
//   - [github.com/millrace/millrace/admin] to look after a queue, or
//   - [github.com/millrace/millrace/daemon] for the whole worker program with your jobs in it.
//
// [With] gives a queue its settings, once for all of them:
//
//	q := millrace.With(driver, &millrace.Options{Payloads: payloads, State: store.State("jobs")})
package millrace
