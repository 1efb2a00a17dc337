package amqpbus_test

import "testing"

func TestRenamedHandlerKeepsItsQueueAndNoticesALostStore(t *testing.T) {
	_, s := newLossService(t)
	s.CheckRenaming(false)
}
