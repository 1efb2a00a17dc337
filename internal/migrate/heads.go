package migrate

import (
	"bytes"
	"maps"
	"slices"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
)

// mergedSource is the source of a value that a migration has put together from several messages of one instant.
const mergedSource = "(migration)"

// oldHead is the head of an old group, now or at some instant of history.
type oldHead struct {
	rule.Position
	group    string
	shares   []*share
	standing *share
}

// newOldHead is given a head whose data has been loaded.
func (r *regrouping) newOldHead(group string, head *rule.Head) (*oldHead, error) {
	old := &oldHead{Position: head.Position, group: group}
	for _, c := range head.Contenders {
		s, err := r.newShare(group, c)
		if err != nil {
			return nil, err
		}
		old.shares = append(old.shares, s)
	}
	old.standing = old.shares[head.Stands]
	return old, nil
}

// shareOf returns a message's own share, or the one that stands if it has none.
func (h *oldHead) shareOf(message *share) *share {
	if slices.Contains(h.shares, message) {
		return message
	}
	for _, s := range h.shares {
		if s.isOf(&message.Contender) {
			return s
		}
	}
	return h.standing
}

func (s *share) isOf(c *rule.Contender) bool { return s.IsSameMessage(c) && s.Source == c.Source }

// newGroup is a group of the new granularity.
type newGroup struct {
	name string

	// sources are the old heads that have its fields, earliest first.
	sources []*oldHead
}

func (g *newGroup) position() rule.Position { return g.sources[len(g.sources)-1].Position }

// latest returns the sources that are at the group's position.
func (g *newGroup) latest() []*oldHead {
	return g.sources[slices.IndexFunc(g.sources, func(h *oldHead) bool { return h.IsAt(g.position()) }):]
}

// newGroups returns, in order of name, the groups that some old heads have anything to say of.
func (r *regrouping) newGroups(heads []*oldHead) []newGroup {
	sources := map[string][]*oldHead{}
	add := func(group string, head *oldHead) {
		if !slices.Contains(sources[group], head) {
			sources[group] = append(sources[group], head)
		}
	}
	for _, head := range heads {
		for _, group := range r.successors(head.group) {
			add(group, head)
		}
		for _, s := range head.shares {
			for _, part := range s.parts {
				add(part.Group, head)
			}
		}
	}
	names := slices.Sorted(maps.Keys(sources))
	for _, head := range heads {
		for _, outer := range r.successors(head.group) {
			if _, isParent := r.to.ParentOf(outer); !isParent {
				continue
			}
			for _, inner := range names {
				if r.newlyCovers(outer, inner) {
					add(inner, head)
				}
			}
		}
	}

	groups := make([]newGroup, len(names))
	for i, name := range names {
		groups[i] = newGroup{name, sources[name]}
		slices.SortStableFunc(groups[i].sources, func(a, b *oldHead) int { return a.Compare(b.Position) })
	}
	return groups
}

// headOf returns a new group's head, in which the same data stands as in its sources. Each message at its position
// is a contender, with its own data for the sources that it is in, and what stands in the others.
// If none of them has all that stands, isPieced is set, and merged data stands.
func (r *regrouping) headOf(key string, g *newGroup) (head rule.Head, isPieced bool, err error) {
	standing, err := r.standingIn(g)
	if err != nil {
		return head, false, err
	}
	head.Position = g.position()
	var seen []*share
	for _, source := range impliedLast(g.latest()) {
		earlier := seen
		for _, message := range source.shares {
			if slices.ContainsFunc(earlier, func(s *share) bool { return s.isOf(&message.Contender) }) {
				continue
			}
			seen = append(seen, message)
			c, err := r.combineFrom(g, message, func(h *oldHead) *share { return h.shareOf(message) })
			if err != nil {
				return head, false, err
			}
			if c.Deleted || c.Origin != rule.Implied { // an implied delete that has got data has been outranked
				head.Contenders = append(head.Contenders, c)
			}
		}
	}

	isPieced = !slices.ContainsFunc(head.Contenders, func(c rule.Contender) bool { return c.Content == standing.Content })
	if isPieced {
		standing = asMerged(standing, key, g.name, head.Position)
		head.Contenders = append(head.Contenders, standing)
	}
	stand(&head, &standing)
	return head, isPieced, nil
}

// impliedLast orders heads so that a message is first met where it has a place of its own.
func impliedLast(heads []*oldHead) []*oldHead {
	var own, implied []*oldHead
	for _, h := range heads {
		if h.standing.IsImpliedRemoval() {
			implied = append(implied, h)
		} else {
			own = append(own, h)
		}
	}
	return append(own, implied...)
}

// standingIn returns what stands in all of a new group's sources, under the stamps of the greatest latest message.
func (r *regrouping) standingIn(g *newGroup) (rule.Contender, error) {
	var heads rule.Record
	latest := g.latest()
	for _, h := range latest {
		heads.Set(h.group, h.Position, h.standing.Contender)
	}
	_, greatest := heads.Latest()
	stamps := latest[slices.IndexFunc(latest, func(h *oldHead) bool { return h.standing.isOf(greatest) })].standing
	return r.combineFrom(g, stamps, func(h *oldHead) *share { return h.standing })
}

func (r *regrouping) combineFrom(g *newGroup, stamps *share, choose func(*oldHead) *share) (rule.Contender, error) {
	shares := make([]*share, len(g.sources))
	for i, source := range g.sources {
		shares[i] = choose(source)
	}
	return r.combine(g.name, stamps, shares)
}

// stand sorts a head's contenders, and has the greatest stand that has the given content and data.
// Data that is no content, such as a stamp, is thereby kept too.
func stand(head *rule.Head, wanted *rule.Contender) {
	rule.SortContenders(head.Contenders)
	hasData := false
	for i := range head.Contenders {
		c := &head.Contenders[i]
		if isExact := bytes.Equal(c.Data, wanted.Data); c.Content == wanted.Content && (isExact || !hasData) {
			head.Stands = i
			hasData = isExact
		}
	}
	head.Standing().Data = wanted.Data
}

func asMerged(c rule.Contender, key, group string, at rule.Position) rule.Contender {
	c.ID = digest.UUID(digest.Of(mergedSource, key, group, format.PositionText(at), string(c.Content[:])))
	c.Source = mergedSource
	c.Seq = rule.Seq{}
	c.Origin = rule.Merged
	c.Revisable = false
	return c
}

// isUnchanged reports whether a new group's head is that of the old group with its name.
func (g *newGroup) isUnchanged(head *rule.Head) bool {
	old := g.sources[0]
	return len(g.sources) == 1 && old.group == g.name && !slices.ContainsFunc(old.shares, func(s *share) bool {
		return !slices.ContainsFunc(head.Contenders, func(c rule.Contender) bool {
			return s.isOf(&c) && s.Content == c.Content && bytes.Equal(s.Data, c.Data)
		})
	})
}
