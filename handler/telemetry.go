package handler

import (
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/telemetry"
)

// Telemetry is where handlers report spans and metrics. Get one from package
// otelhandler. It is safe for concurrent use, and may serve any number of handlers.
type Telemetry telemetry.Handle

func (t *Telemetry) provider() telemetry.Provider { return (*telemetry.Handle)(t).Provider() }

// Sender returns a sender for a [bus.Publisher] that gives each message a span, and puts
// its trace context in the headers. A handler does so by itself for what it emits.
// A nil Telemetry returns sender.
func (t *Telemetry) Sender(sender bus.Sender) bus.Sender {
	if t.provider() == nil {
		return sender
	}
	return t.provider().Sender(sender)
}
