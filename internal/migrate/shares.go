package migrate

import (
	"errors"
	"slices"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// regrouping divides stored data again, by another granularity. It does no I/O.
// Here the whole record counts as one group, whose name is empty.
type regrouping struct {
	from, to *rule.Granularity
	policy   *rule.Policy // as it is stored

	// The fields of each named group.
	oldFields, newFields map[string][]string

	// forSettled reads data that has been applied, whose nulls stay values. forPending reads as the handler now will.
	forSettled, forPending divider

	stamps *stampFinder
}

// newRegrouping is given how the handler reads messages, or nil if that is not known.
func newRegrouping(policy *rule.Policy, spec *wire.Spec, to *rule.Granularity) *regrouping {
	from := &policy.Granularity
	return &regrouping{
		from:       from,
		to:         to,
		policy:     policy,
		oldFields:  fieldsByGroup(from),
		newFields:  fieldsByGroup(to),
		forSettled: newDivider(keepingNulls(*to)),
		forPending: newDivider(*to),
		stamps:     newStampFinder(newDivider(keepingNulls(*from)), spec),
	}
}

func fieldsByGroup(g *rule.Granularity) map[string][]string {
	groups := format.FieldGroups(g)
	for _, paths := range groups {
		for i := range paths {
			paths[i], _ = rule.ParsePath(paths[i])
		}
	}
	return groups
}

func keepingNulls(g rule.Granularity) rule.Granularity {
	g.NullIsAbsent = false
	return g
}

// divider divides data by one granularity.
type divider struct {
	reader   *wire.Reader
	perField bool
}

func newDivider(g rule.Granularity) divider {
	reader, _ := wire.NewReader(bus.Fields{}, wire.Required{Granularity: g}) // only a named field can be at fault
	return divider{reader, g.PerField}
}

// parts returns those of some data, whose content leaves out the given paths.
func (d divider) parts(messageType string, data []byte, omitted []string) ([]rule.Part, error) {
	p, err := d.reader.Stamped(bus.Message{Type: messageType, Data: data, Ignored: omitted})
	if !d.perField {
		return []rule.Part{{Content: p.Content, Data: data}}, err
	}
	return p.Parts, err
}

// keeps reports whether a name stands for the same fields in both granularities.
func (r *regrouping) keeps(group string) bool {
	return r.from.PerField && r.to.PerField && slices.Equal(r.oldFields[group], r.newFields[group])
}

// successors returns the new groups of the fields that an old group has had or may have had. It leaves out
// those that only data can name, such as the members of an object that has become a parent.
func (r *regrouping) successors(group string) []string {
	switch {
	case !r.to.PerField:
		return []string{""}
	case !r.from.PerField:
		return nil
	}
	fields := r.oldFields[group]
	if parent, isParent := r.from.ParentOf(group); isParent {
		if r.to.Parents[parent] {
			return []string{group}
		}
		fields = []string{parent}
	} else if fields == nil {
		fields = []string{group}
	}
	groups := make([]string, len(fields))
	for i, field := range fields {
		groups[i] = r.to.GroupOfField(r.holderOf(field))
	}
	return groups
}

// allSuccessors returns the successors of several groups, in order.
func (r *regrouping) allSuccessors(groups []string) (all []string) {
	if !r.to.PerField {
		return nil
	}
	for _, group := range groups {
		all = append(all, r.successors(group)...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// holderOf returns the outermost object around a field that is a parent no longer, or else the field.
func (r *regrouping) holderOf(field string) string {
	for i := range len(field) {
		if outer := field[:i]; field[i] == '.' && r.from.Parents[outer] && !r.to.Parents[outer] {
			return outer
		}
	}
	return field
}

// newlyCovers reports whether replacing the parent of the new group outer removes the new group inner,
// which the old heads may not show.
func (r *regrouping) newlyCovers(outer, inner string) bool {
	return r.to.Covers(outer, inner) && (!r.from.Parents[strings.TrimSuffix(outer, ".*")] || !r.keeps(inner))
}

// share is what one message says of one old group.
type share struct {
	rule.Contender

	parts   []rule.Part // its data, by new group
	omitted []string    // the paths in its data that are not content
}

var errDataDropped = errors.New("only a digest of its data has been kept, and Config.DigestOnly must be off")

// newShare is given a contender of an old group, with its data.
func (r *regrouping) newShare(group string, c rule.Contender) (_ *share, err error) {
	s := &share{Contender: c}
	if c.Deleted {
		return s, nil
	}
	if c.DataDropped {
		return s, errDataDropped
	}
	s.omitted = r.stamps.omittedFrom(group, &c)
	s.parts, err = r.forSettled.parts(c.Type, c.Data, s.omitted)
	return s, err
}

// combine returns a contender for a new group, with the stamps of one share and the data of several.
func (r *regrouping) combine(group string, stamps *share, shares []*share) (rule.Contender, error) {
	c := stamps.Contender
	c.DataRow = ""
	if c.Whole == (rule.Digest{}) {
		c.Whole = c.Content // by which a repeat is known when its mark has expired
	}
	c.WholeRow = c.WholeRow && r.to.PerField
	c.Unchanged = r.allSuccessors(c.Unchanged)
	c.Ignored = nil

	var parts []rule.Part
	var omitted []string
	for _, s := range shares {
		if i, found := rule.FindPart(s.parts, group); found {
			parts = append(parts, s.parts[i])
			omitted = append(omitted, s.omitted...)
			c.Ignored = append(c.Ignored, s.Ignored...)
		}
	}
	if len(parts) == 0 {
		return c.AsRemoval(), nil
	}
	slices.Sort(c.Ignored)
	c.Ignored = slices.Compact(c.Ignored)

	if len(parts) > 1 || group == "" { // the content of a whole record includes its type
		var data []byte
		for _, part := range parts {
			data = wire.Join(data, part.Data)
		}
		var err error
		parts, err = r.forSettled.parts(c.Type, wire.MergeParents(wire.MergeParents(data, r.from), r.to), omitted)
		if err != nil {
			return c, err
		}
	}
	if c.IsImpliedRemoval() && c.ID != rule.ExistingID { // an earlier migration made it from an update
		c.Origin = rule.Sent
	}
	c.Deleted = false
	c.Content = parts[0].Content
	c.Data = parts[0].Data
	return c, nil
}
