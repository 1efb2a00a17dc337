package main

import (
	"database/sql"
	"maps"

	"github.com/lastword/lastword/internal/testing/testenv"
)

// runChecked runs a trial, and fails unless the contestant has done what it claims to.
// One in SQL is judged by its table alone, since a run may be rolled back.
func (h *harness) runChecked(tr trial) *result {
	r := h.run(tr)
	c := contestants[tr.Contestant]
	if c.store != inRedis && c.store != inRedisCluster {
		return r
	}
	want := make([]int32, len(r.Runs))
	for _, number := range r.workload.numbers() {
		if want[number] == 0 || c.keepsRepeats {
			want[number]++
		}
	}
	for number := range want {
		if r.Runs[number]+r.Stale[number] != want[number] {
			h.t.Fatalf("%s ran message %d %d times and found it stale %d times, and %d in all is right",
				tr.Contestant, number, r.Runs[number], r.Stale[number], want[number])
		}
	}
	for key, number := range r.workload.latest() {
		if r.Runs[number] == 0 {
			h.t.Fatalf("%s never ran the last message of %s", tr.Contestant, key)
		}
	}
	return r
}

// checkTable fails unless each key's row has its last message. It closes db.
func (h *harness) checkTable(tr trial, db *sql.DB) {
	defer func() { testenv.Must(h.t, db.Close()) }()
	rows, err := db.Query(`SELECT key, number FROM orders`)
	testenv.Must(h.t, err)
	table := map[string]int{}
	for rows.Next() {
		var key string
		var number int
		testenv.Must(h.t, rows.Scan(&key, &number))
		table[key] = number
	}
	testenv.Must(h.t, rows.Err())
	if !maps.Equal(table, tr.Workload.latest()) {
		h.t.Fatalf("%s has left a wrong table", tr.Contestant)
	}
}
