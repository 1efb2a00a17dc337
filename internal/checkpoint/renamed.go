package checkpoint

import (
	"context"
	"errors"
)

// ReserveSeries is for the series that is named after a renamed handler's new name. The handler goes on with that of
// its first name, and would turn to this one only if its store had lost the renaming, and all else with it.
// So this gives the series a checkpoint that no store has, by which that loss is noticed like any other.
func ReserveSeries(ctx context.Context, w Witness) error {
	latest, revision, err := w.LoadCheckpoint(ctx)
	if err != nil || latest.Number > 0 {
		return err
	}
	err = w.SaveCheckpoint(ctx, latest.Append(0, new(Loss)), revision)
	if errors.Is(err, ErrOvertaken) {
		return nil
	}
	return err
}
