package natsbus

import "time"

// FakeClock stops the clock by which Send times a missing stream, and returns a way to move it on.
func (b *Broker) FakeClock() (advance func(time.Duration)) {
	now := time.Now()
	b.history.now = func() time.Time { return now }
	return func(d time.Duration) { now = now.Add(d) }
}
