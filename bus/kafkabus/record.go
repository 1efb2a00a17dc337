package kafkabus

import (
	"bytes"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/wire"
)

// The headers in which an envelope has what Kafka keeps beside a record's value. A tombstone also has
// [bus.HeaderDeleted].
//
// An old update that is sent again must not look new. So a record that has [bus.HeaderTime] gets only
// the key, and the copy that a replay makes of a record has the time, partition and offset of the original.
const (
	HeaderKey       = wire.HeaderKafkaKey // "Kafka-Record-Key"
	HeaderTimestamp = "Kafka-Timestamp"   // RFC 3339
	HeaderPartition = "Kafka-Partition"   // the topic and the number, as in "contacts-3"
	HeaderOffset    = "Kafka-Offset"
)

// headerSubject has the whole subject of a record in one of Lastword's own topics.
const headerSubject = "Lastword-Subject"

// Fields returns a mapping for producers that send no stamps. The record's key is the key, its
// timestamp the time, and a tombstone a delete. Offsets order the records of a partition that
// have the same timestamp. Set any field to take that stamp from elsewhere. A record
// from a [bus.Publisher] or a replay keeps the stamps that it has.
//
// It names no ID. Mode Latest derives one, and the other modes need the producer's, or [OffsetID].
func Fields() bus.Fields {
	return bus.Fields{
		Key:     "$header." + HeaderKey,
		Time:    "$header." + HeaderTimestamp,
		Source:  "$header." + HeaderPartition, // since only the sequence numbers of one source are compared
		Seq:     "$header." + HeaderOffset,
		Deleted: "$header." + bus.HeaderDeleted,
	}
}

// OffsetID is a value for [bus.Fields.ID] that names a record by its place in the log. The timestamp
// is part of it, since a topic that is made again gives out the same offsets.
//
// With it, a record that is read twice runs once. But a command that its producer sends twice
// is two records, and runs twice. Prefer an ID from the producer.
const OffsetID = "$header." + HeaderPartition + ",$header." + HeaderOffset + ",$header." + HeaderTimestamp

// envelopeOf shares no memory with r, which would keep all that was fetched with it from being freed.
func envelopeOf(r *kgo.Record) bus.Envelope {
	e := bus.Envelope{Subject: r.Topic, Header: make(map[string][]string, len(r.Headers)+4), Body: bytes.Clone(r.Value)}
	for _, h := range r.Headers {
		switch value := string(h.Value); {
		case h.Key == headerSubject && isSubjectOf(r.Topic, value):
			e.Subject = value
		case !strings.EqualFold(h.Key, HeaderKey):
			name := strings.Clone(h.Key)
			e.Header[name] = append(e.Header[name], value)
		}
	}
	addEventHeaders(e.Header, r.Headers)

	if len(r.Key) > 0 {
		e.Header[HeaderKey] = []string{string(r.Key)}
	}
	if valueOf(e.Header, bus.HeaderTime) == "" {
		addPlace(e.Header, r)
	}

	// A CloudEvent that has no data has no value either, and is not a delete for that.
	if r.Key != nil && r.Value == nil && valueOf(e.Header, "ce-specversion") == "" {
		setIfAbsent(e.Header, bus.HeaderDeleted, "true")
	}
	if isStampedByBroker := r.Attrs.TimestampType() == 1; isStampedByBroker {
		e.Arrived = r.Timestamp
	} else {
		e.Sent = sentAt(e.Header, r)
	}
	return e
}

// sentAt returns a record's timestamp, if it has one. A copy has that of its original.
func sentAt(header map[string][]string, r *kgo.Record) time.Time {
	at, err := time.Parse(time.RFC3339Nano, valueOf(header, HeaderTimestamp))
	if err != nil {
		at = r.Timestamp
	}
	if at.UnixMilli() <= 0 {
		return time.Time{}
	}
	return at
}

// addPlace adds when and where a record was written, unless it is a copy that says so of its original.
func addPlace(header map[string][]string, r *kgo.Record) {
	if r.Timestamp.UnixMilli() >= 0 { // or the record has none
		setIfAbsent(header, HeaderTimestamp, r.Timestamp.UTC().Format(time.RFC3339Nano))
	}
	setIfAbsent(header, HeaderPartition, partitionID{r.Topic, r.Partition}.String())
	setIfAbsent(header, HeaderOffset, strconv.FormatInt(r.Offset, 10))
}

var attributeEncoder = strings.NewReplacer("%", "%25", `"`, "%22")

// addEventHeaders repeats a CloudEvent's attributes in the form that a handler reads.
// On Kafka their names start with "ce_" and not "ce-", and their values are not encoded.
func addEventHeaders(header map[string][]string, sent []kgo.RecordHeader) {
	for _, h := range sent {
		if attribute, ok := strings.CutPrefix(h.Key, "ce_"); ok {
			setIfAbsent(header, "ce-"+attribute, attributeEncoder.Replace(string(h.Value)))
		}
	}
}

// recordOf shares no memory with e, since the client may keep the record after Send has given up.
func recordOf(topic string, e bus.Envelope) *kgo.Record {
	r := &kgo.Record{Topic: topic, Key: keyOf(e.Header), Value: append([]byte{}, e.Body...)}
	// An empty value is not a nil one, which would have compaction remove the key.
	if isDelete, _ := strconv.ParseBool(valueOf(e.Header, bus.HeaderDeleted)); isDelete && len(e.Body) == 0 {
		r.Value = nil
	}
	for name, values := range e.Header {
		if strings.EqualFold(name, HeaderKey) || name == headerSubject {
			continue
		}
		for _, value := range values {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
		}
	}
	if e.Subject != topic {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: headerSubject, Value: []byte(e.Subject)})
	}
	return r
}

// keyOf returns the key of the record that an envelope was read from, or else that of its message, or nil.
func keyOf(header map[string][]string) []byte {
	if key := valueOf(header, HeaderKey); key != "" {
		return []byte(key)
	}
	key := valueOf(header, bus.HeaderKey)
	if key == "" {
		return nil
	}
	if decoded, err := url.PathUnescape(key); err == nil && valueOf(header, bus.HeaderEncoding) != "" {
		key = decoded
	}
	return []byte(key)
}

// valueOf returns the first value of a header, whose name may be in any letter case.
func valueOf(header map[string][]string, wanted string) string {
	for name, values := range header {
		if len(name) == len(wanted) && len(values) > 0 && strings.EqualFold(name, wanted) {
			return values[0]
		}
	}
	return ""
}

func setIfAbsent(header map[string][]string, name, value string) {
	if valueOf(header, name) == "" {
		header[name] = []string{value}
	}
}
