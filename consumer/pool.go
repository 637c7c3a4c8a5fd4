package consumer

import "sync"

// pool runs each task that it is given at once. It wakes one goroutine at a time, which wakes the
// next only if tasks are still waiting: quick jobs then run back to back on a few warm stacks, and
// slow ones still each get their own.
type pool struct {
	run func(*task)

	mu      sync.Mutex
	waiting []*task
	idle    []chan struct{} // the most recently used last
	waking  bool            // a goroutine is on its way to the waiting tasks
	closed  bool
}

func (p *pool) add(tasks []*task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = append(p.waiting, tasks...)
	p.wakeOne()
}

func (p *pool) wakeOne() {
	if p.waking || len(p.waiting) == 0 {
		return
	}
	p.waking = true
	if last := len(p.idle) - 1; last >= 0 {
		p.idle[last] <- struct{}{}
		p.idle = p.idle[:last]
	} else {
		go p.work()
	}
}

func (p *pool) work() {
	wake := make(chan struct{}, 1)
	for awake := true; awake; _, awake = <-wake {
		p.mu.Lock()
		p.waking = false
		for len(p.waiting) > 0 {
			t := p.waiting[0]
			p.waiting[0], p.waiting = nil, p.waiting[1:]
			p.wakeOne()
			p.mu.Unlock()
			p.run(t)
			p.mu.Lock()
		}
		if p.closed {
			close(wake)
		} else {
			p.idle = append(p.idle, wake)
		}
		p.mu.Unlock()
	}
}

// close ends the idle goroutines, and the others as their tasks return.
func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, wake := range p.idle {
		close(wake)
	}
	p.idle = nil
}
