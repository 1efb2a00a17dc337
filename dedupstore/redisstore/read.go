package redisstore

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/internal/storage"
)

// Rows are read without a script, which would have to copy them in and out. So the driver chooses each row's page
// by the layout that it last saw, and reads the page's mark in the same command. If that shows that the row has
// moved, it is read again, by the layout in the table's header, which is read after the rows.

func (d *driver) Get(ctx context.Context, namespace string, refs []storage.Ref) (values [][]byte, err error) {
	err = d.do(func() error {
		r, err := d.read(ctx, d.space(namespace), refs)
		if err != nil {
			return err
		}
		if values, err = d.finishReads(ctx, r, storage.Row{}); err != nil {
			return err
		}
		return d.checkFirstPages(ctx, r)
	})
	return values, err
}

// checkFirstPages keeps marks that have vanished from being taken for absent. A batch has its script do that.
func (d *driver) checkFirstPages(ctx context.Context, r *reads) error {
	for _, t := range r.tables {
		if !isGroupable(t.table) || t.header() != "" {
			continue
		}
		if err := d.checkPage(ctx, r.space, page{t.table, 0}); err != nil {
			return err
		}
	}
	return nil
}

func (d *driver) read(ctx context.Context, space *space, refs []storage.Ref) (*reads, error) {
	pipeline := d.readPipeline()
	r := queueReads(ctx, pipeline, space, refs)
	_, err := pipeline.Exec(ctx)
	return r, err
}

// readPipeline keeps reads from a replica, which may lack even the handler's identity. A
// transaction always goes to the primary, but is not used for all, since a full Redis refuses it.
func (d *driver) readPipeline() redis.Pipeliner {
	if cluster, ok := d.client.(*redis.ClusterClient); ok && cluster.Options().ReadOnly {
		return cluster.TxPipeline()
	}
	return d.client.Pipeline()
}

// finishReads returns the values of reads that have been answered, and reads again those that it must.
func (d *driver) finishReads(ctx context.Context, r *reads, guard storage.Row) ([][]byte, error) {
	values := make([][]byte, len(r.refs))
	for i := range r.tables {
		r.collect(&r.tables[i], values)
	}
	if r.unmarked.table != nil { // the page has vanished, unless its table was emptied just then
		if err := d.checkPage(ctx, r.space, r.unmarked); err != nil {
			return nil, err
		}
	}
	if len(r.again) == 0 {
		return values, nil
	}

	const maxRereads = 32 // each needs another split, unless someone has put back an older copy of a page
	if r.rereads == maxRereads {
		table := r.refs[r.again[0]].Table
		return nil, fmt.Errorf("the pages of %s do not agree with their header", r.space.page(table, 0))
	}

	// The guard and the table meta say what the other rows mean, such as how far marks
	// have been swept. So they must be no older than those, and are read again too.
	for i, ref := range r.refs {
		if ref.Table.Name == metaTable {
			r.again = append(r.again, i)
		}
	}
	var refs []storage.Ref
	for _, i := range r.again {
		refs = append(refs, r.refs[i])
	}
	if guard.Table != nil {
		refs = append(refs, guard.Ref)
	}
	next, err := d.read(ctx, r.space, refs)
	if err != nil {
		return nil, err
	}
	next.rereads = r.rereads + 1
	found, err := d.finishReads(ctx, next, guard)
	if err != nil {
		return nil, err
	}
	if guard.Table != nil && !bytes.Equal(found[len(r.again)], guard.Value) {
		return nil, storage.ErrEmptied
	}
	for n, i := range r.again {
		values[i] = found[n]
	}
	return values, nil
}

// checkPage fails if a table should have a page, and does not.
func (d *driver) checkPage(ctx context.Context, space *space, p page) error {
	return d.run(ctx, checkPageScript, space.keyspace, p.table.Name, p.number).Err()
}

var checkPageScript = newScript(`#!lua flags=no-writes
local name, page = ARGV[1], tonumber(ARGV[2])
local t = openTable(name)
if page == 0 then
  openInventory()
  for _, vanished in ipairs(lostKeys() or {}) do
    if vanished == name then return lossReply{name} end
  end
elseif page == OLD_PAGE and t.drainCursor or page > 0 and page < t.pages then
  isIntact(t, pageKey(t, page))
end
return unlessMissing(0)`)

// reads are the commands that read some rows.
type reads struct {
	space   *space
	refs    []storage.Ref
	tables  []tableReads
	rereads int // how many reads of these rows came before

	again    []int // the refs that were looked for in the wrong place
	unmarked page  // one that lacked pageMark, if any did
}

type page struct {
	table  *storage.Table
	number int
}

type tableReads struct {
	table    *storage.Table
	layout   layout
	rows     []wantedRow             // from the last page to the first
	draining *redis.StringSliceCmd   // for all of the rows
	pages    []*redis.StringSliceCmd // each for the next few rows; the last has the header
}

// header returns the table's header, which is empty if it is unpaged or has no rows.
func (t *tableReads) header() string { return t.pages[len(t.pages)-1].Val()[0] }

type wantedRow struct {
	ref   int
	page  int
	place place
}

func queueReads(ctx context.Context, pipeline redis.Pipeliner, space *space, refs []storage.Ref) *reads {
	r := &reads{space: space, refs: refs}
	rows := make([]wantedRow, 0, len(refs))
	for first, ref := range refs {
		if slices.ContainsFunc(r.tables, func(t tableReads) bool { return t.table == ref.Table }) {
			continue
		}
		t := tableReads{table: ref.Table, layout: space.layoutOf(ref.Table)}
		start := len(rows)
		for i := first; i < len(refs); i++ {
			if refs[i].Table != ref.Table {
				continue
			}
			row := wantedRow{ref: i}
			if t.layout.usesPlaces() {
				row.place = placeOf(*escapeKey(&refs[i].Key))
				row.page = t.layout.pageOf(row.place)
			}
			rows = append(rows, row)
		}
		t.rows = rows[start:]
		r.queueTable(ctx, pipeline, &t)
		r.tables = append(r.tables, t)
	}
	return r
}

func (r *reads) queueTable(ctx context.Context, pipeline redis.Pipeliner, t *tableReads) {
	queue := func(key string, rows []wantedRow, grouped bool) *redis.StringSliceCmd {
		args := append(make([]any, 0, 3+len(rows)), "HMGET", key, &pageMark)
		for i := range rows {
			row := &rows[i]
			if grouped {
				args = append(args, (*groupArg)(&row.place))
			} else {
				args = append(args, escapeKey(&r.refs[row.ref].Key))
			}
		}
		command := redis.NewStringSliceCmd(ctx, args...)
		_ = pipeline.Process(ctx, command) // only queues it
		return command
	}

	slices.SortFunc(t.rows, func(a, b wantedRow) int { return b.page - a.page })
	if t.layout.draining { // first, since rows move from there to the pages
		t.draining = queue(r.space.page(t.table, oldPage), t.rows, false)
	}
	for rows := t.rows; len(rows) > 0; {
		size := 1
		for size < len(rows) && rows[size].page == rows[0].page {
			size++
		}
		t.pages = append(t.pages, queue(r.space.page(t.table, rows[0].page), rows[:size], t.layout.grouped))
		rows = rows[size:]
	}
	if t.rows[len(t.rows)-1].page != 0 {
		t.pages = append(t.pages, queue(r.space.page(t.table, 0), nil, false))
	}
}

// collect puts the rows of one table in values, or among those to read again.
func (r *reads) collect(t *tableReads, values [][]byte) {
	now := decodeLayout(t.header())
	if now != t.layout {
		r.space.layouts.Store(t.table.Name, now)
	}
	isUsable := now.grouped == t.layout.grouped && now.draining == t.layout.draining &&
		now.usesPlaces() == t.layout.usesPlaces()
	if isUsable && now.draining && t.draining.Val()[0] == "" {
		r.unmarked = page{t.table, oldPage}
		isUsable = false
	}

	n := 0
	for _, command := range t.pages {
		mark := command.Val()[0]
		marked := decodeLayout(mark)
		for _, stored := range command.Val()[1:] {
			row := &t.rows[n]
			ref := r.refs[row.ref]
			switch {
			case !isUsable || now.pageOf(row.place) != row.page:
				r.again = append(r.again, row.ref)
			case mark == "" && row.page != 0:
				r.again = append(r.again, row.ref)
				r.unmarked = page{t.table, row.page}
			case marked.pageOf(row.place) != row.page: // commands that are redirected do not keep their order
				r.again = append(r.again, row.ref)
			default:
				if now.grouped {
					stored = findInGroup(stored, *escapeKey(&ref.Key))
				}
				if now.draining && stored == "" {
					stored = t.draining.Val()[1+n]
				}
				values[row.ref] = rowValue(ref, stored)
			}
			n++
		}
	}
}
