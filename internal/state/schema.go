package state

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
)

// describeGranularity gives two granularities the same text exactly when they are equal.
func describeGranularity(g *rule.Granularity) string {
	if !g.PerField {
		return "the whole record"
	}
	text := "per field"
	groups := format.FieldGroups(g)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		text += fmt.Sprintf(", with the group %q of %q", name, groups[name])
	}
	if g.NullIsAbsent {
		text += ", with null as absent"
	}
	return text
}

// SameGranularity reports whether two granularities divide every message alike.
func SameGranularity(a, b *rule.Granularity) bool {
	return describeGranularity(a) == describeGranularity(b)
}

// SameSchema reports whether a handler with one schema can open a state that has the other.
func SameSchema(a, b *format.Schema) bool { return checkSchema(*a, *b) == nil }

// DescribeSettings describes what a migration can change of a schema.
func DescribeSettings(s *format.Schema) string {
	if s.ShardCount() == 1 {
		return describeGranularity(&s.Granularity)
	}
	return fmt.Sprintf("%s, in %d shards", describeGranularity(&s.Granularity), s.Shards)
}

// differOnlyInParents is true of a state from before groups had paths, if a field of theirs has a dot.
func differOnlyInParents(stored, wanted *rule.Granularity) bool {
	return len(stored.Parents) == 0 && len(wanted.Parents) > 0 && maps.Equal(stored.GroupOf, wanted.GroupOf)
}

func firstDottedPath(g *rule.Granularity) string {
	for _, field := range slices.Sorted(maps.Keys(g.GroupOf)) {
		if path := g.PathOf(field); path != field {
			return path
		}
	}
	return ""
}

// changeItBack is the remedy for a setting that cannot be migrated.
// It must not suggest a new state, which forgets what has run.
const changeItBack = "change it back: this setting cannot be migrated, " +
	"and without its state the handler would run old messages again"

// howToMigrate names the command that converts a state to a granularity.
func howToMigrate(g *rule.Granularity) string {
	args := []string{"--granularity", "record"}
	if g.PerField {
		args[1] = "field"
	}
	groups := format.FieldGroups(g)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		args = append(args, "--group", quoteForShell(name+"="+strings.Join(groups[name], ",")))
	}
	if g.NullIsAbsent {
		args = append(args, "--null-is-absent")
	}
	return fmt.Sprintf(`stop the service, and run "lastword migrate %s" with its --handler`, strings.Join(args, " "))
}

var plainWord = regexp.MustCompile(`^[\w=,.-]+$`)

func quoteForShell(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// checkSchema returns ErrMismatch, and what to do about it, if a handler starts with another schema than its stored one.
func checkSchema(stored, wanted format.Schema) error {
	switch {
	case stored.ForRequests != wanted.ForRequests: // each would sweep the other's marks by its own retention
		return fmt.Errorf("%w: a handler and an idempotency middleware cannot share a name; use another", ErrMismatch)
	case stored.NoCode && !wanted.NoCode:
		return fmt.Errorf("%w: it was created without code, as the command line does, so its marks are of messages "+
			"that no service has handled; give the service's handler another name", ErrMismatch)
	case wanted.NoCode && !stored.NoCode:
		return fmt.Errorf("%w: it belongs to a service, which would skip the messages marked here without having "+
			"handled them; use another name, or publish the messages to the service", ErrMismatch)
	case stored.Mode != wanted.Mode:
		return fmt.Errorf("%w: Mode is stored as %s, and is now %s; %s", ErrMismatch, stored.Mode, wanted.Mode, changeItBack)
	case stored.ByVersion != wanted.ByVersion:
		orders := map[bool]string{false: "ByTime", true: "ByVersion"}
		return fmt.Errorf("%w: Order is stored as %s, and is now %s (Fields.OrderBy and --order-by imply ByVersion); %s",
			ErrMismatch, orders[stored.ByVersion], orders[wanted.ByVersion], changeItBack)
	case stored.ShardCount() != wanted.ShardCount():
		return fmt.Errorf(`%w: Shards is stored as %d, and is now %d; change it back, or run "lastword migrate --shards %[3]d"`,
			ErrMismatch, stored.ShardCount(), wanted.ShardCount())
	case differOnlyInParents(&stored.Granularity, &wanted.Granularity):
		return fmt.Errorf("%w: its groups were stored with dots as part of their fields' names, as in a column of CSV, "+
			"and a dot now leads into a nested object; to go on as before, write a backslash before each dot, as in %s; "+
			"to merge the nested fields, %s",
			ErrMismatch, firstDottedPath(&stored.Granularity), howToMigrate(&wanted.Granularity))
	case describeGranularity(&stored.Granularity) != describeGranularity(&wanted.Granularity):
		return fmt.Errorf("%w: the granularity is stored as %s, and is now %s; change it back, or %s", ErrMismatch,
			describeGranularity(&stored.Granularity), describeGranularity(&wanted.Granularity), howToMigrate(&wanted.Granularity))
	}
	return nil
}
