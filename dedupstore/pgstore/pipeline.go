package pgstore

import (
	"context"
)

// pipeline collects statements, to send them together.
type pipeline struct {
	driver *driver
	link   link
	queued []statement

	// unfinished is how many statements of the last sending failed or were skipped.
	unfinished int
}

type statement struct {
	sql    string
	params []param
	scan   func(columns [][]byte) // may be nil

	purpose  purpose
	handlers *handlersStatement // in place of the rest
}

// purpose is what a link must know of a statement to prepare it, or those around it.
type purpose uint8

const (
	begins       purpose = iota + 1
	ends                 // it must work whatever has failed, and so is never prepared
	restoresRole         // those after it cannot be prepared until it has run
)

func (s *statement) oids() []uint32 {
	oids := make([]uint32, len(s.params))
	for i := range oids {
		oids[i] = s.params[i].oid
	}
	return oids
}

func (p *pipeline) exec(sql string, params ...param) { p.query(nil, sql, params...) }

func (p *pipeline) control(purpose purpose, sql string, params ...param) {
	p.queued = append(p.queued, statement{sql: sql, params: params, purpose: purpose})
}

// query queues a statement. scan is called with each row, whose values it may keep.
func (p *pipeline) query(scan func(columns [][]byte), sql string, params ...param) {
	p.queued = append(p.queued, statement{sql: p.driver.qualify(sql), params: params, scan: scan})
}

// send runs the queued statements, until one fails.
func (p *pipeline) send(ctx context.Context) error {
	queued := p.queued
	p.queued = queued[:0] // nothing is queued while they run
	finished, err := p.link.run(ctx, queued)
	p.unfinished = len(queued) - finished
	return err
}

// rollBack ignores failure, after which the pool drops the connection.
func (p *pipeline) rollBack(ctx context.Context) {
	if state := p.link.state(ctx); state == working || state == aborted {
		p.queued = nil
		p.control(ends, "ROLLBACK")
		_ = p.send(ctx)
	}
}
