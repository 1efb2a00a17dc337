package replay

import (
	"context"
	"errors"
	"fmt"

	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// presetField holds the command line's --preset. Unlike a Map, it is stored with cases, which can then
// be retried, and with the target, so that a later replay cannot merge another table's rows into it.
type presetField = access.Field[*wire.Spec]

func (r *run) preset() *wire.Spec { return access.Unwrap(&r.Options) }

// usePreset sets Options.Map from the preset, once that has been completed from the target's last.
func (r *run) usePreset(ctx context.Context) error {
	spec := r.preset()
	if spec == nil {
		return nil
	}
	earlier, err := r.loadPreset(ctx)
	if err != nil {
		return err
	}
	if earlier != nil {
		spec.Preset.Recall(earlier.Spec.Preset)
		if conflict := spec.Preset.Conflict(earlier.Spec.Preset); conflict != "" && !r.Restart {
			return fmt.Errorf("%w: %s", errPresetChanged{}, conflict)
		}
	}
	r.Map, err = spec.PresetMapper()
	return err
}

// errPresetChanged is an ErrMappingChanged that may be about another input.
type errPresetChanged struct{}

func (errPresetChanged) Error() string {
	return "the records of an earlier replay would be mixed up with these"
}
func (errPresetChanged) Unwrap() error { return ErrMappingChanged }

// presetRef is the row of a cursor that no input has, and whose Spec has the target's preset.
func (r *run) presetRef() storage.Ref {
	subject := ""
	if r.engine == nil {
		subject = r.target.broker.subject
	}
	return format.CursorRef(digest.Of("", "", "preset", subject))
}

// loadPreset does not create the handler, since the input has yet to be checked.
func (r *run) loadPreset(ctx context.Context) (*format.ReplayCursor, error) {
	stored := cursor{ref: r.presetRef()}
	var err error
	switch {
	case r.engine != nil:
		lenient, _ := state.AllowGaps(ctx) // any shard's copy will do
		stored.shards, err = state.FindAll(lenient, r.engine.Config().Driver, r.engine.Config().Name)
	case r.target.broker.subject != "": // otherwise each table's events go to its own subject
		stored.shards, err = r.cursorShards(ctx)
	}
	if errors.Is(err, state.ErrNoHandler) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return stored.load(ctx)
}

// savePreset stores the preset, with what it has learnt from the input, beside the input's cursor.
func (r *run) savePreset(ctx context.Context, beside *cursor) error {
	if r.preset() == nil {
		return nil
	}
	stored := cursor{ReplayCursor: format.ReplayCursor{Spec: r.preset()}, shards: beside.shards, ref: r.presetRef()}
	return stored.save(ctx)
}
