package amqpbus_test

import "testing"

func TestShardsGoDownAndAreFoundBehindOneByOne(t *testing.T) {
	_, s := newLossService(t)
	s.TestShards(false)
}
