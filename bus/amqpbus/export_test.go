package amqpbus

import "time"

// SetPublishTimeout must be called before the broker is used.
func (b *Broker) SetPublishTimeout(timeout time.Duration) { b.publishTimeout = timeout }
