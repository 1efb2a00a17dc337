package wire

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/jsonvalue"
	"github.com/lastword/lastword/internal/rule"
)

// A handler that merges records by field leaves alone a field that a message lacks.
// So a service that passes a record on names the fields that it has lost in a header.

// maxRemovedBytes keeps the header well within JetStream's limit of 64 KiB for all headers.
const maxRemovedBytes = 32 << 10

// FieldNames returns the set of an object's top-level fields, or nil if data is no JSON object.
func FieldNames(data []byte) map[string]bool {
	doc, err := jsonvalue.Parse(data)
	if err != nil {
		return nil
	}
	defer doc.Release()
	if doc.Root().Kind() != jsonvalue.Object {
		return nil
	}
	names := map[string]bool{}
	for name := range doc.Root().Members() {
		names[name.Text()] = true
	}
	return names
}

// FieldPath is the names that lead to a field.
type FieldPath []string

// LostFields returns the fields, at any depth, that one JSON object has and a later one lacks.
// It leaves out those inside an object that has itself been lost, or replaced by another kind of value.
func LostFields(before, after []byte) []FieldPath {
	old, err := jsonvalue.Parse(before)
	if err != nil {
		return nil
	}
	defer old.Release()
	current, err := jsonvalue.Parse(after)
	if err != nil {
		return nil
	}
	defer current.Release()
	return appendLost(nil, nil, old.Root(), current.Root())
}

func appendLost(lost []FieldPath, parent FieldPath, before, after jsonvalue.Value) []FieldPath {
	areObjects := before.Kind() == jsonvalue.Object && after.Kind() == jsonvalue.Object
	if !areObjects || bytes.Equal(before.Raw(), after.Raw()) {
		return lost
	}
	kept := membersByName(after)
	for name, value := range before.Members() {
		now, isKept := kept[name.Text()]
		switch {
		case !isKept:
			lost = append(lost, append(slices.Clip(parent), name.Text()))
		case value.Kind() == jsonvalue.Object:
			lost = appendLost(lost, append(slices.Clip(parent), name.Text()), value, now)
		}
	}
	return lost
}

func membersByName(object jsonvalue.Value) map[string]jsonvalue.Value {
	members := map[string]jsonvalue.Value{}
	for name, value := range object.Members() {
		members[name.Text()] = value
	}
	return members
}

// LackedFields returns those of a record's fields, named as its groups name them, that data does not have.
func LackedFields(fields map[string]bool, data []byte) (lacked []FieldPath) {
	doc, err := jsonvalue.Parse(data)
	if err != nil {
		return nil
	}
	defer doc.Release()
	for field := range fields {
		if _, found := doc.Root().Find(field); !found {
			lacked = append(lacked, FieldPath{field})
		}
	}
	return lacked
}

// RemovedHeader returns the value of bus.HeaderRemoved for the lost fields that a message's data
// does not have either. If not all of them fit, those nearest the top are named.
func RemovedHeader(lost []FieldPath, data []byte) string {
	doc, err := jsonvalue.Parse(data)
	if err != nil {
		return ""
	}
	defer doc.Release()
	topFirst := func(a, b FieldPath) int { return cmp.Or(len(a)-len(b), slices.Compare(a, b)) }

	var value strings.Builder
	var parent FieldPath // of the last field, whose siblings come next
	siblings := membersByName(doc.Root())
	for _, path := range slices.SortedFunc(slices.Values(lost), topFirst) {
		escaped := path.escaped()
		if len(strings.Join(path, ".")) > bus.MaxStampBytes || value.Len()+len(escaped) >= maxRemovedBytes {
			continue
		}
		last := len(path) - 1
		if !slices.Equal(parent, path[:last]) {
			parent = path[:last]
			siblings = parent.membersIn(doc.Root())
		}
		if _, isPresent := siblings[path[last]]; isPresent {
			continue
		}
		if value.Len() > 0 {
			value.WriteByte(',')
		}
		value.WriteString(escaped)
	}
	return value.String()
}

// membersIn returns the members of the object at the path, which are none if there is no such object.
func (p FieldPath) membersIn(object jsonvalue.Value) map[string]jsonvalue.Value {
	members := membersByName(object)
	for _, name := range p {
		inner, found := members[name]
		if !found {
			return nil
		}
		members = membersByName(inner)
	}
	return members
}

// escaped spells the path for the header. Its separator is a slash, which is escaped in
// a name, because a dot would not tell a nested field from a column such as "address.city".
func (p FieldPath) escaped() string {
	steps := make([]string, len(p))
	for i, name := range p {
		steps[i] = url.PathEscape(name)
	}
	return strings.Join(steps, "/")
}

// removedField reads an item of the header. It returns "" for a field inside an
// object that is no parent: the message has all that is left of such an object.
func removedField(item string, g *rule.Granularity) (field string, _ error) {
	for i, step := range strings.Split(strings.TrimSpace(item), "/") {
		name, err := url.PathUnescape(step)
		switch {
		case err != nil:
			return "", err
		case i == 0:
			field = name
		case g.Parents[field]:
			field += "." + name
		default:
			return "", nil
		}
	}
	return field, nil
}

// RemovedIn returns the value of bus.HeaderRemoved in a header, or "" if it has none.
func RemovedIn(header map[string][]string) string {
	var all []string
	for name, values := range header {
		if sameName(name, bus.HeaderRemoved) {
			all = append(all, values...)
		}
	}
	return strings.Join(all, ",")
}

// RemovedGroups returns the groups of the fields that a value of bus.HeaderRemoved names.
func RemovedGroups(value string, g *rule.Granularity) (groups []string, _ error) {
	if !g.PerField || value == "" {
		return nil, nil
	}
	for item := range strings.SplitSeq(value, ",") {
		field, err := removedField(item, g)
		switch {
		case err != nil:
			return nil, errors.New("header " + bus.HeaderRemoved + " is not percent-encoded")
		case field == "":
		case len(field) > bus.MaxStampBytes || len(groups) == rule.MaxGroups:
			return nil, fmt.Errorf("header %s is over the limit of %d fields, or of %d bytes in a name",
				bus.HeaderRemoved, rule.MaxGroups, bus.MaxStampBytes)
		default:
			groups = append(groups, g.GroupOfField(field))
		}
	}
	return groups, nil
}

// readRemoved adds a part for each group that bus.HeaderRemoved names and the data does not set.
// A handler of whole records only keeps the header, since it may be migrated before the message is applied.
func (r *Reader) readRemoved(header map[string][]string, p *Parsed) error {
	if p.Deleted {
		return nil
	}
	p.RemovedFields = RemovedIn(header)
	groups, err := RemovedGroups(p.RemovedFields, &r.required.Granularity)
	p.Parts = WithRemovals(p.Parts, groups)
	return err
}

// WithRemovals adds to parts, which are in order of group, one that removes each of the groups that they lack.
func WithRemovals(parts []rule.Part, groups []string) []rule.Part {
	for _, group := range groups {
		if i, found := rule.FindPart(parts, group); !found {
			parts = slices.Insert(parts, i, rule.Part{Group: group, Content: DeletedContent})
		}
	}
	return parts
}
