package maintenance

import (
	"context"
	"crypto/rand"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/task"
)

// ReapplyAll gives the handler every record again, and waits for that. Like RunDue, it is for tests.
func (h *Handler) ReapplyAll(ctx context.Context) error {
	if err := h.Namespace.RequestReapply(ctx, &format.ReapplyRequest{By: "a test", Occasion: rand.Text()}); err != nil {
		return err
	}
	r := &reapplier{handler: h, submitter: task.NewSubmitter(ctx, task.FromCaller)}
	return r.runOnce(ctx)
}
