package main

import (
	"strings"
	"testing"
)

func TestFilesInOtherEncodingsNeedTheFlag(t *testing.T) {
	t.Parallel()
	const lodz = "\xa3\xf3d\x9f" // Łódź in Windows-1250
	const mapping = " --key sku --time at --time-format unix"
	s := newShell(t, "")
	s.write("towns.csv", "sku,at,town", "a,1,"+lodz)
	s.write("header.csv", "sku,at,"+lodz, "a,1,x")
	s.write("keys.txt", lodz)
	s.write("row.json", `{"sku":"b","at":"1","town":"`+lodz+`"}`)

	s.fails(exitFailed, "replay towns.csv"+mapping, "towns.csv: line 2", "UTF-8", "--encoding")
	s.fails(exitFailed, "replay header.csv"+mapping, "the header", "--encoding")
	s.fails(exitUsage, "replay towns.csv --encoding polish"+mapping, "polish", "such as windows-1252")
	s.replays(exitDone, "towns.csv --encoding cp1250"+mapping, counts{"applied": 1})
	s.says(exitDone, "export", `"town":"Łódź"`)

	s.fails(exitFailed, "reapply --keys keys.txt", "keys.txt is not UTF-8", "--encoding")
	s.fails(exitFailed, "publish towns --data row.json", "row.json is not UTF-8", "--encoding")

	s.write("bad.csv", "sku,at,town", "b,soon,x")
	s.replays(exitFailed, "bad.csv --keep-going"+mapping, counts{"invalid": 1})
	listed, _ := s.run(exitDone, "anomalies list --json")
	retry := "anomalies retry --by ada --data row.json " + decodeLines[struct{ ID string }](t, listed)[0].ID
	s.fails(exitFailed, retry, "row.json is not UTF-8", "--encoding")
	s.fails(exitFailed, retry+" --encoding utf-8", "row.json is not text in utf-8")
	s.run(exitDone, retry+" --encoding windows-1250")
	if records, _ := s.run(exitDone, "export"); strings.Count(records, "Łódź") != 2 {
		t.Errorf("the records are\n%s", records)
	}
}
