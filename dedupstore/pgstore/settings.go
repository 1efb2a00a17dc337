package pgstore

// The pool is the service's, and so are its settings. The store overrides some for the length
// of a transaction, which leaves the connection as it was and works behind PgBouncer.

// patience is how long one replica may keep the others waiting for nothing.
const patience = "5s"

// durably is an expression that has the commit wait until it is on disk, here and on any
// synchronous standby. The log is written in order, so that covers all earlier commits too.
const durably = `CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply')
	THEN set_config('synchronous_commit', 'on', true) END`

// withoutTimeouts is a list of expressions that lift the limits meant for the service's own
// queries. A reset or a backup takes as long as the state is large, and its context can end it.
// Servers before version 17 have no transaction_timeout, and refuse to set it.
const withoutTimeouts = `set_config('statement_timeout', '0', true), set_config('lock_timeout', '0', true),
	CASE WHEN current_setting('transaction_timeout', true) <> '0' THEN set_config('transaction_timeout', '0', true) END`

// begin queues the start of a transaction that runs only the store's statements. It is durable,
// and each statement sees all that was committed before it. If this process freezes within it,
// the server ends it for the other replicas' sake.
func (p *pipeline) begin() {
	p.control(begins, `BEGIN ISOLATION LEVEL READ COMMITTED`)
	p.exec(`SELECT set_config('idle_in_transaction_session_timeout', $1, true), `+withoutTimeouts+`, `+durably, text(patience))
}

// beginForHandler queues the start of a transaction that a handler will use. That keeps
// the service's timeouts and isolation level, which the handler's statements may rely on.
func (p *pipeline) beginForHandler() {
	if level := p.driver.isolation; level != "" {
		p.control(begins, `BEGIN ISOLATION LEVEL `+string(level))
	} else {
		p.control(begins, `BEGIN`)
	}
}
