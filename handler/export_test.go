package handler

import (
	"context"

	"github.com/lastword/lastword/bus"
)

// InHand counts the messages that Process has queued and not yet answered.
func InHand(h *Handler) int { return h.engine().InHand() }

// Upkeep runs the decisions that are waiting, and publishes the outbox.
func Upkeep(ctx context.Context, h *Handler, sender bus.Sender) error {
	return h.engine().Upkeep(ctx, sender)
}
