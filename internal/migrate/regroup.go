package migrate

import (
	"context"

	"github.com/lastword/lastword/internal/format"
)

// checkRegrouping refuses a change of granularity that could not be right, whatever the rows are.
func checkRegrouping(from, _ *format.Schema) error {
	if !from.Mode.KeepsRecords() {
		return refuse("in mode Once it keeps no records, so it has no granularity")
	}
	return nil
}

// regroup is the conversion to another granularity.
func regroup(context.Context, *job) error { return refuse("its granularity cannot be changed yet") }
