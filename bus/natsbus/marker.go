package natsbus

import (
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// isDeleteMarker reports whether the server itself wrote m, to say that the last
// message on its subject has left the stream. That is not a delete of a record.
// Anything with a body, an ID or a producer's header is a message like any other.
func isDeleteMarker(m *nats.Msg) bool {
	if len(m.Data) > 0 || m.Header.Get(jetstream.MarkerReasonHeader) == "" {
		return false
	}
	for name := range m.Header {
		if !strings.HasPrefix(name, "Nats-") || strings.EqualFold(name, jetstream.MsgIDHeader) {
			return false
		}
	}
	return true
}
