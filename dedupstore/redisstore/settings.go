package redisstore

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/storage"
)

// serverInfo is the answer to INFO, which is used because hosted Redis often refuses CONFIG.
// It is empty if that is refused too.
type serverInfo string

func readInfo(ctx context.Context, node redis.UniversalClient, sections ...string) (serverInfo, error) {
	info, err := node.Info(ctx, sections...).Result()
	if isRefusal(err) {
		return "", nil
	}
	return serverInfo(info), err
}

func (info serverInfo) field(name string) string {
	for line := range strings.Lines(string(info)) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// number is zero for a field that is absent.
func (info serverInfo) number(name string) float64 {
	n, _ := strconv.ParseFloat(info.field(name), 64)
	return n
}

func (d *driver) Check(ctx context.Context, namespace string) error {
	return d.do(func() error {
		node, err := d.primary(ctx, d.keyspace(namespace))
		if err != nil {
			return err
		}
		info, err := readInfo(ctx, node)
		if err != nil {
			return err
		}
		if f := info.version(); f.Level == finding.Problem {
			return fmt.Errorf("%w: %s", storage.ErrUnsafe, f.Text)
		}
		if f := info.eviction(); f.Level == finding.Problem && !d.allowEviction {
			return fmt.Errorf("%w: %s; set it to noeviction, or accept the risk with redisstore.AllowEviction", storage.ErrUnsafe, f.Text)
		}
		if d.waitsForFile {
			if _, err := checkSyncable(ctx, node); err != nil {
				return refuseIfUnsyncable(err)
			}
		}
		return d.checkReplicaWait(ctx, node, info)
	})
}

func (d *driver) Inspect(ctx context.Context, namespace string) (i storage.Inspection, err error) {
	err = d.do(func() error {
		node, err := d.primary(ctx, d.keyspace(namespace))
		if err != nil {
			return err
		}
		info, err := readInfo(ctx, node)
		if err != nil {
			return err
		}
		if info == "" {
			i.Findings = []finding.Finding{finding.Check("eviction").Found(finding.Skipped, "the server refuses INFO, so eviction and persistence are unknown",
				"allow this user +info, or make sure by hand of maxmemory-policy noeviction and appendonly yes")}
		} else {
			i.Findings = append([]finding.Finding{info.version(), info.eviction(), info.persistence(readSyncSettings(ctx, node).appendfsync), info.memory()}, info.failover(d.replicas)...)
		}
		i.Clock, err = node.Time(ctx).Result()
		return err
	})
	return i, err
}

func (info serverInfo) version() finding.Finding {
	const check = finding.Check("version")
	version := info.field("redis_version")
	major, _, _ := strings.Cut(version, ".")
	if n, err := strconv.Atoi(major); err == nil && n < 7 {
		return check.Found(finding.Problem, "before 7.0 a script can stop halfway through its writes, and this is Redis "+version, "upgrade to Redis 7.0 or later, or Valkey")
	}
	if valkey := info.field("valkey_version"); valkey != "" {
		return check.Passed("Valkey %s", valkey)
	}
	return check.Passed("Redis %s", version)
}

func (info serverInfo) eviction() finding.Finding {
	const check = finding.Check("eviction")
	if policy := info.field("maxmemory_policy"); policy != "" && policy != "noeviction" {
		return check.Found(finding.Problem, "maxmemory-policy is "+policy+", under which Redis may forget what was handled",
			"CONFIG SET maxmemory-policy noeviction, and the same in its configuration file; give a cache a Redis of its own")
	}
	return check.Passed("maxmemory-policy is noeviction")
}

func (info serverInfo) persistence(syncs string) finding.Finding {
	const check = finding.Check("persistence")
	switch {
	case info.field("aof_enabled") == "":
		return check.Found(finding.Skipped, "the server does not say whether it has an append-only file", "ask its provider for one")
	case info.field("aof_enabled") == "0":
		return check.Found(finding.Problem, "there is no append-only file, so a restart forgets all that was handled since the last snapshot",
			"CONFIG SET appendonly yes, and the same in its configuration file")
	case info.field("aof_last_write_status") == "err":
		return check.Found(finding.Problem, "the last write to the append-only file failed", "look in the server's log; its disk may be full")
	case syncs == "no":
		return check.Found(finding.Warning, "appendfsync is no, so a power cut can forget half a minute", "CONFIG SET appendfsync everysec, or always")
	case syncs == "everysec":
		return check.Passed("the append-only file is synced every second, so a crash forgets at most the last two")
	case syncs == "always":
		return check.Passed("the append-only file is synced at every write")
	}
	return check.Passed("there is an append-only file; the server does not say how often it is synced")
}

func (info serverInfo) memory() finding.Finding {
	const check, nearlyFull = finding.Check("memory"), 0.85
	used := info.field("used_memory_human") + " used"
	if most := info.number("maxmemory"); most > 0 {
		if used += " of " + info.field("maxmemory_human"); info.number("used_memory") > nearlyFull*most {
			return check.Found(finding.Warning, used+", and consumption pauses when it is full", "raise maxmemory, or shorten Config.Retention")
		}
	}
	return check.Passed("%s", used)
}

func (info serverInfo) failover(waitedFor int) []finding.Finding {
	const check = finding.Check("failover")
	switch replicas := int(info.number("connected_slaves")); {
	case info.field("role") == "slave":
		return []finding.Finding{check.Found(finding.Problem, "this server is a replica, which takes no writes", "name its primary, or its sentinels")}
	case replicas < waitedFor:
		return []finding.Finding{check.Found(finding.Problem, fmt.Sprintf("%d replicas are waited for and %d are connected, so consumption pauses", waitedFor, replicas),
			"bring the others back, or wait for fewer")}
	case waitedFor != allConnected && waitedFor < replicas:
		return []finding.Finding{check.Found(finding.Warning, fmt.Sprintf("writes wait for %d of the %d replicas, so a failover to another can lose them", waitedFor, replicas),
			"leave out redisstore.WaitForReplicas and --wait-replicas, and writes wait for all that are connected")}
	}
	return nil
}
