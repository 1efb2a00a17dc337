package engine

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lastword/lastword/internal/jsonvalue"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// A record keeps "phone" and "Phone" apart, as a map would, but encoding/json decodes both
// into one field of a struct. This file sees to it that the struct gets the newer value.

// hasNamesThatDifferInCase reports whether two of the fields that groups may hold differ only in letter case.
func hasNamesThatDifferInCase(groups []rule.Group, g *rule.Granularity) bool {
	byFolded := map[string]string{}
	clashes := func(name string) bool {
		folded := strings.ToUpper(strings.ToLower(name))
		other, seen := byFolded[folded]
		byFolded[folded] = name
		return seen && other != name
	}
	for field := range g.GroupOf {
		if clashes(field) {
			return true
		}
	}
	return slices.ContainsFunc(groups, func(group rule.Group) bool { return clashes(group.Name) })
}

// structField returns the index of the field that encoding/json decodes a member into, or -1.
func structField(fields []string, member string) int {
	if exact := slices.Index(fields, member); exact >= 0 {
		return exact
	}
	return slices.IndexFunc(fields, func(field string) bool { return strings.EqualFold(field, member) })
}

// unifySpellings gives all the members that decode into one of a struct's fields the value of
// the last, and counts them all as changed if one is. Putting the newest last is not enough:
// a null would leave the older value in the field, and two objects would be merged.
func (h *handing) unifySpellings(g *rule.Granularity) {
	doc, err := jsonvalue.Parse(h.message.Data)
	if err != nil {
		return // the record is deleted
	}
	defer doc.Release()
	fields := g.StructFields(h.message.Type)
	groupOf := func(member string) string { return cmp.Or(g.GroupOf[member], member) }

	newest, changed := map[int][]byte{}, map[int]bool{} // by field
	for name, value := range doc.Root().Members() {
		field := structField(fields, name.Text())
		newest[field] = value.Raw()
		changed[field] = changed[field] || slices.Contains(h.changed, groupOf(name.Text()))
	}
	var data []byte
	for name, value := range doc.Root().Members() {
		raw := value.Raw()
		if field := structField(fields, name.Text()); field >= 0 {
			raw = newest[field]
			if changed[field] {
				h.changed = append(h.changed, groupOf(name.Text()))
			}
		}
		data = wire.Join(data, slices.Concat([]byte("{"), name.Raw(), []byte(":"), raw, []byte("}")))
	}
	slices.Sort(h.changed)
	h.message.Data, h.changed = data, slices.Compact(h.changed)
}
