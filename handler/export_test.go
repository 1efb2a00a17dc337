package handler

// InHand counts the messages that Process has queued and not yet answered.
func InHand(h *Handler) int { return h.engine().InHand() }
