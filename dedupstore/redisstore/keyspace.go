package redisstore

import (
	"strconv"
	"sync"

	"github.com/lastword/lastword/internal/storage"
)

// keyspace begins the keys of one namespace. The braces make it one hash slot.
type keyspace string

func (d *driver) keyspace(namespace string) keyspace { return d.space(namespace).keyspace }

func (k keyspace) locks() string                 { return string(k) + "locks" }
func (k keyspace) delegated() string             { return string(k) + "delegated" }
func (k keyspace) intents() string               { return string(k) + "notes" }
func (k keyspace) staged() string                { return string(k) + "staged" }
func (k keyspace) journal() string               { return string(k) + "journal" }
func (k keyspace) lost() string                  { return string(k) + "lost" }
func (k keyspace) replication() string           { return string(k) + "replication" }
func (k keyspace) receipt(session string) string { return string(k) + "session:" + session }

// page is one of the hashes that have a table's rows. It is pageKey in pages.lua.
func (k keyspace) page(t *storage.Table, number int) string {
	switch number {
	case 0:
		return string(k) + t.Name
	case oldPage:
		return string(k) + t.Name + ":old"
	}
	return string(k) + t.Name + ":" + strconv.Itoa(number)
}

// space is what the driver remembers of a namespace that it has used.
type space struct {
	keyspace
	fixedKeys []any // the first keys of exchange.lua

	delegation delegationSlot
	layouts    sync.Map // from a table's name to its layout

	// These say what has been found out about its primary by asking it.
	replicas replicaProbe
	file     fileProbe
}

// layoutOf returns a table's layout as it was last seen, which may be out of date.
func (s *space) layoutOf(t *storage.Table) layout {
	if seen, ok := s.layouts.Load(t.Name); ok {
		return seen.(layout)
	}
	return layout{parts: 1}
}

func (d *driver) space(namespace string) *space {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.spaces[namespace] == nil {
		s := &space{keyspace: keyspace(d.prefix + "{" + hashTag(namespace) + "}:")}
		for _, key := range s.scriptKeys(s.journal(), s.replication(), s.staged()) {
			s.fixedKeys = append(s.fixedKeys, key)
		}
		d.spaces[namespace] = s
	}
	return d.spaces[namespace]
}
