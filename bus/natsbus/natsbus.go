// Package natsbus connects handlers and publishers to NATS JetStream.
//
// Connect with nats.MaxReconnects(-1): by default the client gives up after two
// minutes without a server, and a handler's Run then returns an error.
package natsbus

import (
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
)

// Broker is a JetStream account. It is a [bus.Sender], and makes sources.
type Broker struct {
	js                      jetstream.JetStream
	anomalies, doubleChecks ownStream
	replicas                atomic.Int64 // of the stream last consumed, for those that are created
	history                 *sendHistory
	probing                 sync.Mutex // one probe of permissions at a time, since the connection keeps only its last error
}

// New returns a broker on js, whose connection stays the caller's to close.
func New(js jetstream.JetStream) *Broker {
	return &Broker{
		js:           js,
		anomalies:    ownStream{name: AnomaliesStream, prefix: bus.AnomaliesSubjectPrefix, holds: "announcements"},
		doubleChecks: ownStream{name: DoubleChecksStream, prefix: bus.DoubleCheckSubjectPrefix, holds: "double-checks"},
		history:      newSendHistory(),
	}
}
