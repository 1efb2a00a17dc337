package migrate

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/jsonvalue"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// stampFinder works out which fields of stored data held its message's stamps. They are no part of
// its content, and must stay out of the new groups' content, or messages that agree would tie.
//
// The store does not say which they were: each replay has a mapping of its own, and a service's may have changed.
// But it has the digest of the content, and only the right fields give that digest when they are left out.
type stampFinder struct {
	plain   divider      // of the old granularity
	service *wire.Reader // as the handler last read messages, or nil

	known [][]string // the answers so far, latest used first

	// budget is how many more bytes searches that fail may read. After that only known answers are tried.
	budget int
}

func newStampFinder(plain divider, spec *wire.Spec) *stampFinder {
	f := &stampFinder{plain: plain, known: [][]string{nil}, budget: 1 << 30}
	if spec != nil {
		f.service, _ = spec.Reader(wire.Required{}) // there is none for a Map, which lists what it ignores
	}
	return f
}

// omittedFrom returns the paths that are not content in the data of an old group's contender.
// If it cannot find the stamps, they count as content.
func (f *stampFinder) omittedFrom(group string, c *rule.Contender) []string {
	explains := func(stamps []string) bool {
		parts, _ := f.plain.parts(c.Type, c.Data, slices.Concat(c.Ignored, stamps))
		i, found := rule.FindPart(parts, group)
		return found && parts[i].Content == c.Content
	}
	if i := slices.IndexFunc(f.known, explains); i >= 0 {
		f.known[0], f.known[i] = f.known[i], f.known[0]
		return slices.Concat(c.Ignored, f.known[0])
	}

	var stamps []string
	if f.service != nil {
		stamps = f.service.IgnoredPaths(bus.Message{Data: c.Data})
	}
	if !explains(stamps) {
		stamps = f.search(c, explains)
	}
	if stamps != nil {
		const maxKnown = 32
		f.known = slices.Insert(f.known[:min(len(f.known), maxKnown)], 0, stamps)
	}
	return slices.Concat(c.Ignored, stamps)
}

// search tries every set of the fields that look most like stamps.
func (f *stampFinder) search(c *rule.Contender, explains func([]string) bool) []string {
	const maxSuspects, costOfTry = 14, 1 << 10
	doc, err := jsonvalue.Parse(c.Data)
	if err != nil {
		return nil
	}
	suspects := appendSuspects(nil, "", doc.Root(), c)
	doc.Release()
	slices.SortStableFunc(suspects, func(a, b suspect) int { return b.likeness - a.likeness })
	suspects = suspects[:min(len(suspects), maxSuspects)]

	budget := f.budget
	for set := 1; set < 1<<len(suspects) && budget > 0; set++ {
		var stamps []string
		for i := range suspects {
			if set&(1<<i) != 0 {
				stamps = append(stamps, suspects[i].path)
			}
		}
		if explains(stamps) {
			return stamps
		}
		budget -= costOfTry + len(c.Data)
	}
	f.budget = budget
	return nil
}

// suspect is a field that may have held a stamp.
type suspect struct {
	path     string
	likeness int
}

func appendSuspects(suspects []suspect, prefix string, object jsonvalue.Value, c *rule.Contender) []suspect {
	for name, value := range object.Members() {
		path := prefix + name.Text()
		switch value.Kind() {
		case jsonvalue.Object:
			suspects = appendSuspects(suspects, path+".", value, c)
		case jsonvalue.Array:
		default:
			suspects = append(suspects, suspect{path, likeness(value.Text(), c)})
		}
	}
	return suspects
}

// likeness is higher the more a field's text looks like one of a message's stamps.
func likeness(text string, c *rule.Contender) int {
	const digitsOfTime = 6
	digits := 0
	for _, r := range text {
		if '0' <= r && r <= '9' {
			digits++
		}
	}
	switch {
	case text == "":
		return 0
	case rule.SameID(text, c.ID), text == c.Source, c.Seq.Valid && text == strconv.FormatInt(c.Seq.N, 10):
		return 4
	case digits >= digitsOfTime:
		return 3
	case strings.Contains(c.ID, text), strings.Contains(c.Source, text): // either may be joined from several fields
		return 2
	}
	return min(digits, 1)
}
