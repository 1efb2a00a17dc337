package kafkabus_test

import (
	"testing"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/kafkabus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestRenamedHandlerKeepsTheGroupOfItsNameAndNoticesALostStore(t *testing.T) {
	s := newLossyService(t, handler.Config{})
	s.Name = s.group
	s.Source = func() bus.Source {
		broker, err := kafkabus.New(s.cluster.Client(t))
		testenv.Must(t, err)
		return broker.Source(kafkabus.Consumer{Topics: []string{s.topic}, Start: kafkabus.FromFirst()})
	}
	s.CheckRenaming(true)
}

func TestRenamedHandlerInAGroupOfAnotherNameNoticesALostStore(t *testing.T) {
	s := newLossyService(t, handler.Config{})
	s.CheckRenaming(false) // under any name it would go on from the group's offsets
}
