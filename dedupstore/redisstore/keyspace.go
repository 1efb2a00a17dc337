package redisstore

import "github.com/lastword/lastword/internal/storage"

// keyspace begins the keys of one namespace. The braces make it one hash slot.
type keyspace string

func (d *driver) keyspace(namespace string) keyspace { return d.space(namespace).keyspace }

func (k keyspace) locks() string                 { return string(k) + "locks" }
func (k keyspace) delegated() string             { return string(k) + "delegated" }
func (k keyspace) intents() string               { return string(k) + "notes" }
func (k keyspace) journal() string               { return string(k) + "journal" }
func (k keyspace) lost() string                  { return string(k) + "lost" }
func (k keyspace) replication() string           { return string(k) + "replication" }
func (k keyspace) receipt(session string) string { return string(k) + "session:" + session }

// rows is a hash of a table's rows, and order a sorted set of their keys.
func (k keyspace) rows(t *storage.Table) string  { return string(k) + t.Name }
func (k keyspace) order(t *storage.Table) string { return k.rows(t) + orderSuffix }

const orderSuffix = ":order"

// bucket lists the rows that expire together, and buckets is a sorted set of those lists.
func (k keyspace) buckets(t *storage.Table) string { return k.rows(t) + ":expiry" }
func (k keyspace) bucket(t *storage.Table, b bucket) string {
	return k.buckets(t) + ":" + b.String()
}

// space is what the driver remembers of a namespace that it has used.
type space struct {
	keyspace
	fixedKeys []any // the first keys of exchange.lua

	delegation delegationSlot

	// These say what has been found out about its primary by asking it.
	replicas replicaProbe
	file     fileProbe
}

func (d *driver) space(namespace string) *space {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.spaces[namespace] == nil {
		s := &space{keyspace: keyspace(d.prefix + "{" + hashTag(namespace) + "}:")}
		for _, key := range s.scriptKeys(s.journal(), s.replication()) {
			s.fixedKeys = append(s.fixedKeys, key)
		}
		d.spaces[namespace] = s
	}
	return d.spaces[namespace]
}
