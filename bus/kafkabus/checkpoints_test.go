package kafkabus_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/kafkabus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/testing/kafkaenv"
	"github.com/lastword/lastword/internal/testing/losstest"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// lossyService consumes a topic whose partitions have the keys "a", "b" and "c".
type lossyService struct {
	*losstest.Service
	cluster      *kafkaenv.Cluster
	admin        *kadm.Client
	topic, group string
	ends         [3]int64
}

func newLossyService(t *testing.T, config handler.Config) *lossyService {
	t.Parallel()
	cluster := kafkaenv.New(t)
	producer := cluster.Client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	s := &lossyService{cluster: cluster, admin: kadm.NewClient(producer), topic: cluster.Topic(t, 3), group: cluster.Name("group")}
	s.Service = &losstest.Service{T: t, Name: "contacts", Config: config, Store: testenv.SQLite(t).Open()}
	s.Source = func() bus.Source {
		broker, err := kafkabus.New(cluster.Client(t))
		testenv.Must(t, err)
		return broker.Source(kafkabus.Consumer{Topics: []string{s.topic}, Group: s.group, Start: kafkabus.FromFirst()})
	}
	s.Send = func(m bus.Message) {
		envelope := m.Envelope(s.topic)
		record := &kgo.Record{Topic: s.topic, Partition: int32(m.Key[0] - 'a'), Value: envelope.Body}
		for name, values := range envelope.Header {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(values[0])})
		}
		testenv.Must(t, producer.ProduceSync(t.Context(), record).FirstErr())
		s.ends[record.Partition] = record.Offset + 1
	}
	s.AwaitAcknowledged = func() { testenv.Eventually(t, "every record is committed", s.isCommitted) }
	return s
}

func (s *lossyService) isCommitted() bool {
	offsets, err := s.admin.FetchOffsets(s.T.Context(), s.group)
	if !errors.Is(err, kerr.GroupIDNotFound) {
		testenv.Must(s.T, err)
	}
	for partition, end := range s.ends {
		if commit, _ := offsets.Lookup(s.topic, int32(partition)); commit.At < end && end > 0 {
			return false
		}
	}
	return true
}

// dropBefore does what retention would to the first partition.
func (s *lossyService) dropBefore(offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(s.topic, 0, offset, -1)
	deleted, err := s.admin.DeleteRecords(s.T.Context(), offsets)
	testenv.Must(s.T, errors.Join(err, deleted.Error()))
}

// rollBack settles version 1 of "a" and "b", and version 3 of "a" and "c", and then loses the latter.
func (s *lossyService) rollBack() {
	s.Serve(losstest.Message("a", 1), losstest.Message("b", 1))
	s.Serve() // whose first checkpoint has the offsets that the last replica left
	earlier := s.CopyOfStore()
	s.Serve(losstest.Message("a", 3), losstest.Message("c", 3))
	s.WantRuns("a1 a3 b1 c3")
	s.Store = earlier
}

func TestLostRecordsAreReadAgainBeforeNewOnes(t *testing.T) {
	s := newLossyService(t, handler.Config{})
	s.rollBack()
	s.Send(losstest.Message("a", 2))
	s.Serve(losstest.Message("b", 2))
	s.WantRuns("a3 b2 c3")
}

func TestFailoverUnderReplicasThatShareThePartitions(t *testing.T) {
	s := newLossyService(t, handler.Config{})
	s.Serve(losstest.Message("a", 1), losstest.Message("b", 1), losstest.Message("c", 1))
	standby := s.CopyOfStore()
	s.Serve(losstest.Message("a", 3)) // so that each replica starts with a checkpoint which the standby lacks
	store, switchTo := testenv.Failover(s.Store)
	s.Store = store
	s.Start()
	s.Start()
	s.Settle(losstest.Message("b", 3), losstest.Message("c", 3))
	s.TakeRuns()

	switchTo(standby)
	s.Settle(losstest.Message("a", 2), losstest.Message("b", 2), losstest.Message("c", 2))
	var runs []string
	testenv.Eventually(t, "the lost records have run again", func() bool {
		runs = append(runs, strings.Fields(s.TakeRuns())...)
		return slices.Contains(runs, "a3") && slices.Contains(runs, "b3") && slices.Contains(runs, "c3")
	})
	if strings.Contains(strings.Join(runs, " "), "2") {
		t.Errorf("an old version has run: %q", runs)
	}
}

func TestLostCommandsBecomeCasesAfterRecover(t *testing.T) {
	s := newLossyService(t, handler.Config{Mode: handler.Once})
	s.rollBack()
	s.WantRefusal("could run twice")
	s.Recover()
	s.Serve(losstest.Message("a", 3), losstest.Message("b", 4))
	s.WantRuns("b4")
	statuses, err := admin.Status(t.Context(), s.Store, s.Name)
	testenv.Must(t, err)
	if cases := statuses[0].OpenCases; cases[conflicts.Expired] != 2 || cases.Total() != 2 {
		t.Errorf("the open cases are %v, want 2 that are expired", cases)
	}
}

func TestLossThatRetentionHasOvertakenIsRefused(t *testing.T) {
	s := newLossyService(t, handler.Config{})
	s.rollBack()
	s.dropBefore(2)
	s.WantRefusal("no longer holds")
	s.Recover()
	s.Serve()
	s.WantRuns("c3")
}

func TestEmptiedStoreIsRebuiltFromWhereItWasLastReset(t *testing.T) {
	s := newLossyService(t, handler.Config{})
	s.Serve(losstest.Message("a", 1), losstest.Message("b", 1))
	testenv.Must(t, admin.Reset(t.Context(), s.Store, s.Name))
	s.Serve(losstest.Message("a", 2), losstest.Message("c", 2))
	s.WantRuns("a1 a2 b1 c2")

	s.Store = testenv.SQLite(t).Open()
	s.WantRefusal("emptied")
	s.Recover()
	s.Serve()
	s.WantRuns("a2 c2")
}

func TestHandlerThatTakesOverAGroupHasLostNothing(t *testing.T) {
	s := newLossyService(t, handler.Config{})
	s.Serve(losstest.Message("a", 1))
	s.Name = "renamed"
	s.Serve(losstest.Message("b", 1))
	s.WantRuns("a1 b1")
}

func TestExpiredGroupRepeatsNothingAndReportsWhatItMissed(t *testing.T) {
	const report = "has forgotten the handler's place"
	s := newLossyService(t, handler.Config{})
	expire := func() {
		s.Serve()
		testenv.Eventually(t, "the group is deleted", func() bool {
			deleted, err := s.admin.DeleteGroup(t.Context(), s.group)
			return err == nil && deleted.Err == nil
		})
	}
	s.Serve(losstest.Message("a", 1), losstest.Message("b", 1))
	expire()
	s.Serve(losstest.Message("a", 2))
	s.WantRuns("a1 a2 b1")
	if s.HasLogged(report) {
		t.Error("records are reported lost although the topic has them all")
	}

	expire()
	s.Send(losstest.Message("a", 3))
	s.dropBefore(3)
	s.Serve(losstest.Message("a", 4))
	s.WantRuns("a4")
	if !s.HasLogged(report) {
		t.Error("the record that was never read is not reported")
	}
}
