// Package process makes the worker behave as a service should: under a supervisor, and as the
// first process of a container.
//
//	process.AbortOnCrash()
//	go process.ReapOrphans(ctx)
package process
