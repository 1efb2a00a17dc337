package main

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler/replay"
)

type exportFlags struct {
	format          string
	tombstones, raw bool
}

func (a *app) exportCommand() *cobra.Command {
	var f exportFlags
	cmd := &cobra.Command{
		Use:     "export",
		Short:   "Print the message that stands for each record",
		Long:    "Print the message that stands for each record, in line form, in byte order of key.",
		Example: "  lastword export > records.jsonl\n  lastword export --handler contacts --format csv --tombstones",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.format != "jsonl" && f.format != "csv" {
				return usagef("--format must be jsonl or csv, not %q", f.format)
			}
			return a.readHandler(cmd.Context(), func(store *dedupstore.Store) error { return a.export(cmd, store, f) })
		},
	}
	cmd.Flags().StringVar(&f.format, "format", "jsonl", "`jsonl|csv`")
	cmd.Flags().BoolVar(&f.tombstones, "tombstones", false, "include deleted records")
	cmd.Flags().BoolVar(&f.raw, "raw", false, "in CSV, do not put ' before text that a spreadsheet would run as a formula")
	return cmd
}

func (a *app) export(cmd *cobra.Command, store *dedupstore.Store, f exportFlags) error {
	if f.format == "csv" {
		a.results.line([]byte("id,key,source,time,type,seq,deleted,data,data_base64"))
	}
	for record, err := range replay.Records(cmd.Context(), store, a.handler) {
		if err != nil {
			return err
		}
		if record.Deleted && !f.tombstones {
			continue
		}
		line := record.Line()
		if f.format == "csv" {
			if line, err = csvLine(record, line, f.raw); err != nil {
				return err
			}
		}
		if !a.results.line(line) {
			break
		}
	}
	return nil
}

// csvLine spells the time and the data as the record's line form does.
func csvLine(m bus.Message, lineForm []byte, raw bool) ([]byte, error) {
	var spelt struct {
		Time       string          `json:"time"`
		Data       json.RawMessage `json:"data"`
		DataBase64 string          `json:"data_base64"`
	}
	if err := json.Unmarshal(lineForm, &spelt); err != nil {
		return nil, err
	}
	text := func(s string) string {
		if trimmed := strings.TrimLeft(s, " "); !raw && trimmed != "" && strings.ContainsRune("=+-@\t\r\n", rune(trimmed[0])) {
			return "'" + s
		}
		return s
	}
	seq := ""
	if m.Seq.Valid {
		seq = strconv.FormatInt(m.Seq.N, 10)
	}

	var out bytes.Buffer
	err := csv.NewWriter(&out).WriteAll([][]string{{
		text(m.ID), text(m.Key), text(m.Source), spelt.Time, text(m.Type), seq, strconv.FormatBool(m.Deleted),
		string(spelt.Data), text(spelt.DataBase64),
	}})
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
