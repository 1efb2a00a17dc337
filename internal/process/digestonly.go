package process

import "github.com/lastword/lastword/internal/state"

// checkDataIsKept fails a job whose ruling would give the handler data that the record has dropped.
func (j *Job) checkDataIsKept() error {
	switch {
	case !j.ruling.Run || !j.ruling.Head.LacksData():
		return nil
	case j.processor.cfg.Policy.HasCurrent: // it is a preview, which cannot call that
		return nil
	case !j.restoring:
	case j.Task.Entry.Decision.OfRecord() || j.State.RanBefore():
		j.State.WantData()
	default: // the doubt has a case of its own, and must not fail every message that loses
		j.ruling.Run = false
		j.restoring = false
		return nil
	}
	return permanentFailure(state.ErrDataDropped)
}
