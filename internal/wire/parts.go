package wire

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/jsonvalue"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
)

var errNoFields = errors.New("data is not a JSON object, and the handler's granularity is per field")

// Split divides data into its groups of fields, all of which count as content.
func Split(data []byte, g *rule.Granularity) ([]rule.Part, error) {
	doc, err := jsonvalue.Parse(data)
	if err != nil {
		return nil, errNoFields
	}
	defer doc.Release()
	return partsOf(new(doc.Root()), g)
}

type member struct {
	group, field string
	name, value  jsonvalue.Value
}

func groupOf(field string, g *rule.Granularity) string {
	return cmp.Or(g.GroupOf[field], field, `""`)
}

func partsOf(payload *jsonvalue.Value, g *rule.Granularity) (parts []rule.Part, _ error) {
	if payload == nil || payload.Kind() != jsonvalue.Object {
		return nil, errNoFields
	}
	var members []member
	for name, value := range payload.Members() {
		field := name.Text()
		if len(field) > bus.MaxStampBytes {
			return nil, redact.Errorf("data: the name of field %s is %d bytes, over the limit of %d", redact.Value(Quote(field)), len(field), bus.MaxStampBytes)
		}
		members = append(members, member{groupOf(field, g), field, name, value})
	}
	slices.Reverse(members) // of two with one name the last counts, as in encoding/json
	slices.SortStableFunc(members, func(a, b member) int {
		return cmp.Or(strings.Compare(a.group, b.group), strings.Compare(a.field, b.field))
	})
	members = slices.CompactFunc(members, func(a, b member) bool { return a.field == b.field })
	if g.NullIsAbsent {
		members = slices.DeleteFunc(members, func(m member) bool { return m.value.Kind() == jsonvalue.Null })
	}

	for len(members) > 0 {
		count := 1
		for count < len(members) && members[count].group == members[0].group {
			count++
		}
		if parts, members = append(parts, partOf(members[:count])), members[count:]; len(parts) > rule.MaxGroups {
			return nil, fmt.Errorf("data has more than the limit of %d fields or groups", rule.MaxGroups)
		}
	}
	return parts, nil
}

// partOf leaves the message's type out of the content, so that two types that give a field one value agree.
func partOf(members []member) rule.Part {
	var data []byte
	for _, m := range members {
		data = append(append(append(append(data, ','), m.name.Raw()...), ':'), m.value.Raw()...)
	}
	data[0] = '{'
	return rule.Part{Group: members[0].group, Data: append(data, '}'), Content: digest(func(b []byte) []byte {
		b = append(b, tagPart)
		for _, m := range members {
			if !m.value.Omitted() {
				b = m.value.AppendCanonical(m.name.AppendCanonical(b))
			}
		}
		return b
	})}
}

// Join is the inverse of Split: it adds a part's fields to an object, which may be nil.
func Join(object, part []byte) []byte {
	if len(object) == 0 {
		return slices.Clone(part)
	}
	object[len(object)-1] = ','
	return append(object, part[1:]...)
}
