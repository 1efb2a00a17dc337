package main

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/csvsafe"
	"github.com/lastword/lastword/internal/jsonvalue"
)

// report is the file of --report. A replay that resumes adds to it, and any other starts it afresh.
type report struct {
	file    *os.File
	isCSV   bool
	dryRun  bool
	ofTopic bool // so a CSV file has columns for the partition and the offset
	started bool
}

func openReport(path string, dryRun, ofTopic bool) (*report, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, fmt.Errorf("--report: %w", err)
	}
	isCSV := strings.EqualFold(filepath.Ext(path), ".csv")
	return &report{file: file, isCSV: isCSV, dryRun: dryRun, ofTopic: ofTopic}, nil
}

type reportLine struct {
	Row       int    `json:"row"`
	File      string `json:"file,omitempty"`
	Line      int    `json:"line,omitempty"`
	Position  uint64 `json:"stream_seq,omitempty"`
	Partition *int32 `json:"partition,omitempty"`
	Offset    *int64 `json:"offset,omitempty"`
	ID        string `json:"id"`
	Key       string `json:"key"`
	Verdict   string `json:"verdict"`
	Case      string `json:"case,omitempty"`
	Reason    string `json:"reason,omitempty"`
}

func (r *report) start(afresh bool) error {
	r.started = true
	info, err := r.file.Stat()
	if err == nil && r.dryRun && !afresh && info.Size() > 0 {
		return errors.New("it may be that of the replay that was interrupted, which a dry run must not add to; " +
			"give --report another file")
	}
	if err == nil && afresh && info.Mode().IsRegular() {
		err = os.Truncate(r.file.Name(), 0)
	}
	if err == nil && !afresh && info.Mode().IsRegular() {
		err = dropUnfinishedLine(r.file.Name(), info.Size())
	}
	if err == nil && r.isCSV && (afresh || info.Size() == 0) {
		place := "file,line,stream_seq"
		if r.ofTopic {
			place = "partition,offset"
		}
		_, err = r.file.WriteString("row," + place + ",id,key,verdict,case,reason\n")
	}
	return err
}

// dropUnfinishedLine removes what a killed process has left of a line. The cursor had yet to pass its row.
func dropUnfinishedLine(path string, size int64) error {
	const maxLineBytes = 1 << 20
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	tail := make([]byte, min(size, maxLineBytes))
	start := size - int64(len(tail))
	if _, err := file.ReadAt(tail, start); err != nil {
		return err
	}
	return os.Truncate(path, start+int64(bytes.LastIndexByte(tail, '\n')+1))
}

// write appends the rows in one system call, so that a killed process seldom leaves part of a line.
func (r *report) write(rows []replay.RowResult) error {
	if !r.started {
		if err := r.start(rows[0].Number == 1); err != nil {
			return err
		}
	}
	var out bytes.Buffer
	table := csv.NewWriter(&out)
	for _, row := range rows {
		l := reportLine{
			Row: row.Number, File: row.Place.File, Line: row.Place.Line, Position: row.Place.Position,
			ID: row.ID, Key: row.Key, Verdict: string(row.Verdict), Case: row.Case, Reason: row.Reason,
		}
		if r.ofTopic {
			l.Partition = &row.Place.Partition
			l.Offset = &row.Place.Offset
		}
		if l.Verdict == "" {
			l.Verdict = "published"
		}
		if r.isCSV {
			_ = table.Write(l.cells()) // a buffer takes it all
		} else {
			text, _ := jsonvalue.Marshal(l) // strings and numbers always can be
			out.Write(append(text, '\n'))
		}
	}
	table.Flush()
	_, err := out.WriteTo(r.file)
	return err
}

func (l *reportLine) cells() []string {
	number := func(n uint64) string { return strings.TrimPrefix(strconv.FormatUint(n, 10), "0") }
	place := []string{csvsafe.Escape(l.File), number(uint64(l.Line)), number(l.Position)}
	if l.Partition != nil {
		place = []string{fmt.Sprint(*l.Partition), fmt.Sprint(*l.Offset)}
	}
	return slices.Concat([]string{strconv.Itoa(l.Row)}, place,
		[]string{csvsafe.Escape(l.ID), csvsafe.Escape(l.Key), l.Verdict, l.Case, csvsafe.Escape(l.Reason)})
}

// close closes the file. If the replay read its whole input and found no rows, it first clears the old report.
func (r *report) close(whole bool) (err error) {
	if whole && !r.started {
		err = r.start(true)
	}
	return errors.Join(err, r.file.Close())
}
