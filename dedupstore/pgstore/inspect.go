package pgstore

import (
	"context"
	"fmt"
	"time"

	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/storage"
)

const (
	fsyncIsOff  = "fsync is off, so a power cut can lose or corrupt what was acknowledged"
	fsyncRemedy = "run ALTER SYSTEM SET fsync = on and SELECT pg_reload_conf(), " +
		"or take fsync=off out of the server's command line"
)

// checkFsync refuses a server that confirms commits which are not on disk. Unlike
// synchronous_commit, that setting cannot be overridden for one transaction.
func (d *driver) checkFsync(ctx context.Context, p *pipeline) error {
	if d.allowNoFsync {
		return nil
	}
	syncs := false
	p.query(func(c [][]byte) { syncs = readBool(c[0]) }, `SELECT current_setting('fsync')::bool`)
	if err := p.send(ctx); err != nil || syncs {
		return err
	}
	return fmt.Errorf("%w: %s; %s; or accept the risk with pgstore.AllowNoFsync or --allow-no-persistence",
		storage.ErrUnsafe, fsyncIsOff, fsyncRemedy)
}

func (d *driver) Inspect(ctx context.Context, _ string) (inspection storage.Inspection, err error) {
	var syncs, isStandby, hasStandbys, waitsForStandby bool
	scan := func(c [][]byte) {
		inspection.Clock = time.UnixMicro(readBigint(c[0]))
		syncs = readBool(c[1])
		isStandby = readBool(c[2])
		hasStandbys = readBool(c[3])
		waitsForStandby = readBool(c[4])
	}
	var tables leaseTables
	err = d.withConn(ctx, func(p *pipeline) error {
		tables.queueRead(p)
		p.query(scan, `SELECT `+microsNow+`, current_setting('fsync')::bool, pg_is_in_recovery(),
			EXISTS (SELECT FROM pg_stat_replication), `+standbyColumn+` <> ''`)
		return p.send(ctx)
	})

	const persistence = finding.Check("persistence")
	durable := persistence.Passed("each commit is synced")
	if !syncs {
		durable = persistence.Found(finding.Problem, fsyncIsOff, fsyncRemedy)
	}
	inspection.Findings = []finding.Finding{durable}

	const failover = finding.Check("failover")
	switch {
	case isStandby:
		inspection.Findings = append(inspection.Findings, failover.Found(finding.Problem,
			"this server is a standby, which takes no writes", "name the primary"))
	case hasStandbys && !waitsForStandby:
		inspection.Findings = append(inspection.Findings, failover.Found(finding.Warning,
			"commits do not wait for a standby, so a failover can lose the last of them",
			"list the standby that would be promoted in synchronous_standby_names"))
	}

	if tables.exist && !tables.isOwner && !tables.mayTruncate {
		inspection.Findings = append(inspection.Findings, finding.Check("vacuum").Found(finding.Warning,
			"this role may not clean the table of locks, which under load outgrows autovacuum",
			d.qualify("give the service's role TRUNCATE on lastword.locks, lastword.sessions and lastword.handlers")))
	}
	return inspection, err
}
