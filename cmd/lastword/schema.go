package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/dedupstore/pgstore"
)

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "postgres-sql",
		Short:   "Print the SQL that creates the tables in PostgreSQL",
		Long:    "Print the SQL that creates the tables in PostgreSQL, for teams that run their own migrations.",
		Example: "  lastword postgres-sql > migrations/0007_lastword.sql",
		Args:    cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			a.results.line([]byte(strings.TrimSuffix(pgstore.SQL(pgstore.Schema(a.schema)), "\n")))
		},
	}
}
