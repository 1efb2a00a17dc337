package redisstore

import (
	"slices"

	"github.com/lastword/lastword/internal/storage"
)

// commandName is an index into NAMES in exchange.lua.
type commandName uint8

const (
	hset commandName = iota + 1
	hdel
	zadd
	zrem
	rpush
)

type command struct {
	name commandName
	key  string
	args []any
}

type commandList []*command

func (l *commandList) add(name commandName, key string) *command {
	c := &command{name: name, key: key}
	*l = append(*l, c)
	return c
}

func (c *command) append(args ...any) { c.args = append(c.args, args...) }

// tableWrites gathers a batch's writes to one table.
type tableWrites struct {
	set, remove    *command
	index, unindex *command
	expiring       map[bucket][]string
}

// writeCommands turns the commits that hold into a few commands for each table.
func writeCommands(space keyspace, commits []storage.Commit, held []byte) commandList {
	var list commandList
	tables := map[*storage.Table]*tableWrites{}

	for i := range commits {
		commit := &commits[i]
		if held[i] == 0 {
			continue
		}
		for j := range commit.Writes {
			t := commit.Writes[j].Table
			if tables[t] == nil {
				tables[t] = &tableWrites{
					set: list.add(hset, space.rows(t)), remove: list.add(hdel, space.rows(t)),
					index: list.add(zadd, space.order(t)), unindex: list.add(zrem, space.order(t)),
					expiring: map[bucket][]string{},
				}
				tables[t].set.args = make([]any, 0, 2*(len(commits)-i))
			}
			tables[t].add(&commit.Writes[j])
		}
	}

	for t, writes := range tables {
		for b, keys := range writes.expiring {
			list.add(zadd, space.buckets(t)).append(b.String(), b.String())
			list.add(rpush, space.bucket(t, b)).args = packKeys(keys)
		}
	}
	return slices.DeleteFunc(list, func(c *command) bool { return len(c.args) == 0 })
}

func (t *tableWrites) add(w *storage.Write) {
	if w.Value == nil {
		t.remove.append(&w.Key)
		if w.Table.Ordered {
			t.unindex.append(&w.Key)
		}
		return
	}
	if w.Table.Ordered && !w.Replaces {
		t.index.append("0", &w.Key) // equal scores order members by their bytes
	}
	if !w.Table.Expiring {
		t.set.append(&w.Key, (*bytesArg)(&w.Value))
		return
	}
	b := bucketOf(w.Since)
	t.set.append(&w.Key, append(b.appendPrefix(make([]byte, 0, prefixLen+len(w.Value))), w.Value...))
	if b != never {
		t.expiring[b] = append(t.expiring[b], w.Key)
	}
}

type bytesArg []byte

func (b *bytesArg) MarshalBinary() ([]byte, error) { return *b, nil }
