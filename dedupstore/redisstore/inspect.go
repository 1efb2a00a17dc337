package redisstore

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/storage"
)

func (d *driver) Inspect(ctx context.Context, namespace string) (i storage.Inspection, err error) {
	space := d.keyspace(namespace)
	err = d.do(func() error {
		s, err := d.readServer(ctx, space)
		if err != nil {
			return err
		}
		i.Findings = []finding.Finding{s.version(), s.eviction(), s.persistence(d.waitsForFile), s.memory()}
		i.Findings = append(i.Findings, s.failover(d.replicas)...)
		if _, shard, _ := storage.SplitShardNamespace(namespace); shard > 0 {
			i.Findings = append(i.Findings, s.coverage(ctx)...)
		}
		if err := d.checkReplicaWait(ctx, s); storage.IsFatal(err) {
			f := finding.Check("failover").Found(finding.Problem, "the server has replicas, and refuses WAIT", allowWait)
			i.Findings = append(i.Findings, f)
		}
		if err := checkPermissions(ctx, d.client, space); isRefusal(err) {
			i.Findings = append(i.Findings, permissions(err))
		}
		i.Clock, err = s.node.Time(ctx).Result()
		if isRefusal(err) {
			return fmt.Errorf("%w; allow this user +time", err)
		}
		return err
	})
	return i, err
}

func permissions(refusal error) finding.Finding {
	return finding.Check("permissions").Found(finding.Problem, refusal.Error(),
		"give the user the permissions that docs/redis.md lists")
}

// howToSet gives the remedy for a setting. Where CONFIG is refused, the server is probably hosted.
func (s *server) howToSet(setting, value string) string {
	if s.isHosted() {
		return fmt.Sprintf("set %s to %s in the provider's console, or in the server's configuration file", setting, value)
	}
	return fmt.Sprintf("CONFIG SET %s %s, and the same in its configuration file", setting, value)
}

func (s *server) isHosted() bool { return s.sync.appendfsync == "" }

// unknown is the finding for something that INFO leaves out, or that is unknown because INFO is refused.
func (s *server) unknown(check finding.Check, what, wanted string) finding.Finding {
	remedy := "make sure, in the provider's console or the server's configuration file, " + wanted
	if s.info == "" {
		return check.Found(finding.Skipped, "the server refuses INFO, so it does not say "+what,
			"allow this user +info, or "+remedy)
	}
	return check.Found(finding.Skipped, "the server does not say "+what, remedy)
}

func (s *server) version() finding.Finding {
	const check = finding.Check("version")
	version := s.info.field("redis_version")
	major, _, _ := strings.Cut(version, ".")
	n, err := strconv.Atoi(major)
	valkey := s.info.field("valkey_version")
	switch {
	case valkey != "":
		return check.Passed("Valkey %s", valkey)
	case err != nil:
		return s.unknown(check, "its version", "that it is Redis 7.0 or later, or Valkey")
	case n < 7:
		return check.Found(finding.Problem,
			"before 7.0 a script can stop halfway through its writes, and this is Redis "+version,
			"upgrade to Redis 7.0 or later, or Valkey")
	}
	return check.Passed("Redis %s", version)
}

func (s *server) eviction() finding.Finding {
	const check = finding.Check("eviction")
	switch policy := s.info.field("maxmemory_policy"); policy {
	case "noeviction":
		return check.Passed("maxmemory-policy is noeviction")
	case "":
		return s.unknown(check, "whether it evicts keys", "that maxmemory-policy is noeviction")
	default:
		return check.Found(finding.Problem, "maxmemory-policy is "+policy+", under which Redis may forget what was handled",
			s.howToSet("maxmemory-policy", "noeviction")+"; give a cache a Redis of its own")
	}
}

// coverage is for a handler with shards, which should outlast a node. It says nothing where CONFIG is refused.
func (s *server) coverage(ctx context.Context) []finding.Finding {
	const setting = "cluster-require-full-coverage"
	if s.info.field("cluster_enabled") != "1" || s.node.ConfigGet(ctx, setting).Val()[setting] != "yes" {
		return nil
	}
	return []finding.Finding{finding.Check("coverage").Found(finding.Warning,
		setting+" is yes, so while one shard's node is down the cluster refuses the other shards too",
		"on every node, "+s.howToSet(setting, "no"))}
}

func (s *server) persistence(waitsForFile bool) finding.Finding {
	const check = finding.Check("persistence")
	switch {
	case s.lacksFile() && s.replicas > 0:
		return check.Found(finding.Warning, "there is no append-only file, so only its replicas keep what the primary has, "+
			"and they lose it if the primary restarts before a failover",
			s.howToSet("appendonly", "yes")+"; if the provider has no such setting, turn on automatic failover")
	case s.lacksFile():
		return check.Found(finding.Problem,
			"there is no append-only file, so a restart forgets all that was handled since the last snapshot",
			s.howToSet("appendonly", "yes")+"; if the provider has no such setting, add a replica")
	case s.info.field("aof_enabled") == "":
		return s.unknown(check, "whether it has an append-only file", "that it has one, or a replica")
	case s.info.field("aof_last_write_status") == "err":
		return check.Found(finding.Problem, "the last write to the append-only file failed",
			"look in the server's log; its disk may be full")
	}
	return s.syncing(check, waitsForFile)
}

func (s *server) syncing(check finding.Check, waitsForFile bool) finding.Finding {
	always := s.howToSet("appendfsync", "always")
	switch {
	case s.sync.appendfsync == "always":
		return check.Passed("the append-only file is synced at every write")
	case s.sync.appendfsync == "no":
		return check.Found(finding.Warning, "appendfsync is no, so a power cut can forget half a minute", always)
	case s.unsyncable == nil && waitsForFile:
		return check.Passed("writes wait until the append-only file is synced")
	case s.isHosted():
		return check.Found(finding.Skipped,
			"there is an append-only file, but the server refuses CONFIG, so it does not say how often that is synced",
			"make sure, in the provider's console or the server's configuration file, that appendfsync is always")
	case s.unsyncable == nil:
		return check.Found(finding.Warning, "appendfsync is everysec: Run's acknowledgements wait for the sync, "+
			"but a crash can forget the last two seconds of calls to Process", always)
	}
	return check.Found(finding.Warning, "appendfsync is everysec, and the server has no WAITAOF for this user, "+
		"so a crash can forget two seconds of messages that were acknowledged", always)
}

func (s *server) memory() finding.Finding {
	const check = finding.Check("memory")
	const nearlyFull = 0.85
	if s.info.field("used_memory") == "" {
		return s.unknown(check, "how much memory it uses", "that it has memory to spare")
	}
	used := s.info.field("used_memory_human") + " used"
	limit := s.info.number("maxmemory")
	if limit == 0 {
		return check.Passed("%s", used)
	}
	used += " of " + s.info.field("maxmemory_human")
	if s.info.number("used_memory") > nearlyFull*limit {
		return check.Found(finding.Warning, used+", and consumption pauses when it is full",
			"raise maxmemory or move to a larger server, or shorten Config.Retention")
	}
	return check.Passed("%s", used)
}

// stalledReplica matches INFO's line for a replica that has confirmed nothing for ten seconds or more.
var stalledReplica = regexp.MustCompile(`ip=([^,]*),port=(\d+),state=online,offset=[1-9]\d*,lag=(\d\d+)`)

func (s *server) failover(waitedFor int) []finding.Finding {
	found := func(level finding.Level, text, remedy string) []finding.Finding {
		return []finding.Finding{finding.Check("failover").Found(level, text, remedy)}
	}
	stalled := stalledReplica.FindStringSubmatch(string(s.info))
	switch {
	case s.info == "":
		return nil
	case s.isReplica():
		return found(finding.Problem, "this server is a replica, which takes no writes", "name its primary, or its sentinels")
	case s.replicas < waitedFor:
		return found(finding.Problem,
			fmt.Sprintf("%d replicas are waited for and %d are connected, so consumption pauses", waitedFor, s.replicas),
			"bring the others back, or wait for fewer")
	case waitedFor != allConnected && waitedFor < s.replicas:
		return found(finding.Warning,
			fmt.Sprintf("writes wait for %d of the %d replicas, so a failover to another can lose them", waitedFor, s.replicas),
			"leave out redisstore.WaitForReplicas and --wait-replicas, and writes wait for all that are connected")
	case stalled != nil:
		return found(finding.Problem,
			fmt.Sprintf("the replica at %s:%s has confirmed nothing for %s seconds, so consumption pauses",
				stalled[1], stalled[2], stalled[3]),
			"restart or remove that replica")
	}
	return nil
}
