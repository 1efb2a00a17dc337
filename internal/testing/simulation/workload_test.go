package simulation

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
)

// fields is a record's data.
type fields map[string]string

var (
	allFields = []string{"name", "phone", "street", "city"}
	fieldsOf  = map[string][]string{"": allFields, "name": {"name"}, "phone": {"phone"}, "address": {"street", "city"}}

	// largeValue needs a data row of its own.
	largeValue = strings.Repeat("L", 2100)
)

func (f fields) encode() []byte {
	data, _ := json.Marshal(f) // strings always encode
	return data
}

func decodeFields(data []byte) (f fields) {
	if len(data) > 0 && json.Unmarshal(data, &f) != nil {
		return fields{"unreadable": string(data)}
	}
	return f
}

// only returns the fields of a group, or with no name all.
func (f fields) only(group string) fields {
	part := maps.Clone(f)
	maps.DeleteFunc(part, func(name, _ string) bool { return !slices.Contains(fieldsOf[group], name) })
	return part
}

func (f fields) String() string {
	return strings.ReplaceAll(strings.TrimPrefix(fmt.Sprint(map[string]string(f)), "map"), largeValue, "large")
}

// message is one that a producer sends.
type message struct {
	bus.Message // as it was meant, and as the reviewer will correct it
	value       fields

	garbled, postdated bool
	fastClock          bool // it is stamped ahead, but within MaxSkew
	sharesID           bool // with another message; each has a key to itself
	unwanted           bool // the reviewer dismisses it if it becomes a case
}

func (m *message) asSent() bus.Message {
	sent := m.Message
	if m.garbled {
		sent.Data = []byte("garbled")
	}
	if m.postdated {
		sent.Time = sent.Time.Add(24 * time.Hour)
	}
	if m.fastClock {
		sent.Time = sent.Time.Add(20 * time.Minute)
	}
	return sent
}

type sending struct {
	*message
	after time.Duration
}

// workload has many keys with a few messages each, close together. With few keys,
// later messages would paper over what had gone wrong with earlier ones.
type workload struct {
	messages []*message
	sendings []sending // in order of time
}

func newWorkload(seed uint64, s scenario, start time.Time) (w workload) {
	const keys, idsShared = 10, 2
	d := newDice(seed, "workload")
	for k := range keys {
		burst, spread := d.between(0, faultsLast/2), oneOf(d, lease/50, lease, 3*lease)
		if s.bulk { // so that calls have several keys
			burst = burst.Truncate(faultsLast / 4)
		}
		if (s.bulk || s.config.Coalesce) && k%3 > 0 { // so that messages wait together
			spread = s.latency
		}
		for range 2 + d.IntN(5) {
			after := burst + d.between(0, spread)
			m := newMessage(d, s, fmt.Sprintf("m%02d", len(w.messages)), fmt.Sprint("k", k), start.Add(after))
			m.garbled = !m.Deleted && d.chance(0.04)
			m.postdated = !m.garbled && !s.once() && d.chance(0.04)
			if s.once() && k == 0 {
				m.Key = ""
			}
			w.add(d, m, after)
		}
	}
	for i := range idsShared {
		after := d.between(0, faultsLast/2)
		left := fmt.Sprint("left", i)
		for _, key := range []string{left, s.keyBeside(left, fmt.Sprint("right", i))} {
			m := newMessage(d, s, fmt.Sprint("shared", i), key, start.Add(after))
			m.sharesID = true
			w.add(d, m, after+d.between(0, s.latency))
		}
	}
	if !s.once() {
		w.addFastClock(newDice(seed, "fast clock"), s, start)
	}
	if s.byVersion() {
		w.orderByVersion(newDice(seed, "versions"), start)
	}
	slices.SortFunc(w.sendings, func(a, b sending) int { return cmp.Compare(a.after, b.after) })
	return w
}

// addFastClock adds keys whose messages are stamped as they are sent, some by a fast clock. The
// reviewer applies every skew case, so the reference holds these records to the true times.
func (w *workload) addFastClock(d dice, s scenario, start time.Time) {
	const keys = 2
	for k := range keys {
		after := d.between(0, faultsLast/2)
		for range 2 + d.IntN(3) {
			after += d.between(time.Microsecond, lease/2)
			m := newMessage(d, s, fmt.Sprintf("m%02d", len(w.messages)), fmt.Sprint("clock", k), start.Add(after))
			m.Time, m.fastClock = start.Add(after), d.chance(0.4)
			if !m.fastClock {
				w.add(d, m, after)
				continue
			}
			// A second copy would arrive later, and so leave the true time open.
			w.messages, w.sendings = append(w.messages, m), append(w.sendings, sending{m, after})
		}
	}
}

func newMessage(d dice, s scenario, id, key string, sent time.Time) *message {
	m := &message{Message: bus.Message{ID: id, Key: key, Source: oneOf(d, "A", "B", "C"), Time: sent}, unwanted: d.chance(0.25)}
	if !s.once() { // a few instants, in no relation to the order of sending
		m.Time = sent.Truncate(time.Hour).Add(-oneOf[time.Duration](d, 1, 1, 1, 2, 3) * time.Minute)
		m.Seq, m.Deleted = oneOf(d, bus.Seq{}, bus.Seq{}, bus.SeqOf(0), bus.SeqOf(1)), d.chance(0.12)
	}
	if m.Deleted {
		return m
	}
	m.value = fields{}
	for len(m.value) == 0 {
		for _, name := range allFields {
			if name == "name" && !s.perField() || s.perField() && d.chance(0.5) {
				m.value[name] = oneOf(d, "x", "x", "x", "y", "y", "z", "z", largeValue)
			}
		}
	}
	m.Data = m.value.encode()
	return m
}

func (w *workload) add(d dice, m *message, after time.Duration) {
	w.messages, w.sendings = append(w.messages, m), append(w.sendings, sending{m, after})
	for d.chance(0.3) {
		w.sendings = append(w.sendings, sending{m, d.between(after, oneOf(d, after+lease/10, faultsLast))})
	}
}

// find returns nil for an ID that no producer has sent.
func (w *workload) find(id string) *message {
	if i := slices.IndexFunc(w.messages, func(m *message) bool { return m.ID == id }); i >= 0 {
		return w.messages[i]
	}
	return nil
}

func (w *workload) isShared(id string) bool {
	m := w.find(id)
	return m != nil && m.sharesID
}

// keys leaves out those of messages that share an ID, whose fate depends on their order.
func (w *workload) keys() (keys []string) {
	for _, m := range w.messages {
		if !m.sharesID && !slices.Contains(keys, m.Key) {
			keys = append(keys, m.Key)
		}
	}
	return keys
}
