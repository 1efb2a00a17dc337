package wire

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/jsonvalue"
	"github.com/lastword/lastword/internal/rule"
)

// maxElementsInFile is for an array in one row of a file, which may be the whole of a table.
const maxElementsInFile = 200_000

// element is what a row of Fields.Rows has beyond its value.
type element struct {
	index     int
	enclosing rule.Digest // of the body without the array, or zero if the array is the body
	sharesID  bool        // its ID is that of the whole envelope
}

// array is the value of Fields.Rows. An object in its place is its only element.
type array struct {
	path          path
	holder, value jsonvalue.Value // they differ if it is held in a string
	elements      []jsonvalue.Value
}

// readElements returns a result for each element of Fields.Rows. One that is null is no row.
func (m *reading) readElements() []Result {
	rows, err := m.findArray()
	switch {
	case err != nil:
		return []Result{m.withoutArray(err)}
	case rows.value == m.body && m.body.Kind() == jsonvalue.Object:
		return []Result{m.result()}
	}

	if len(rows.elements) == 0 {
		return []Result{{Skipped: true}}
	}

	envelope := m.envelope
	if m.use == stampsAsHeaders {
		envelope = m.parsed.Envelope("")
	}
	m.prepareForElements(&rows)
	replace := rows.value.Replacer()
	results := make([]Result, 0, len(rows.elements))
	origin := originOf(&envelope)
	sharedBytes := len(envelope.Body) - len(rows.holder.Raw()) + sizeOfHeader(envelope.Header)
	var invalid invalidElements
	var allCopies int64 // as if every element were invalid, since the user's decoder may yet refuse any
	for i, value := range rows.elements {
		if value.Kind() == jsonvalue.Null {
			continue
		}
		one := *m
		one.enter(value)
		one.element.index = i
		result := one.result()
		copied := sharedBytes + one.element.nulls()*len(nullElement)
		if !result.Skipped {
			allCopies += int64(copied)
			result.Alone = one.element.alone(envelope, replace, value.Raw())
			if m.equalsMayDiffer(&result.Parsed) {
				result.Alone = asPartOf(result.Alone, origin, i)
			}
		}
		if result.Err != nil {
			invalid.add(result.Err, copied)
		}
		results = append(results, result)
	}
	if err := invalid.checkLimit(); err != nil {
		return []Result{m.withoutArray(err)}
	}
	if allCopies > bus.MaxMappedBytes {
		m.keepValidAsMapped(results, origin)
	}
	switch len(results) {
	case 0:
		return []Result{{Skipped: true}}
	case 1:
		results[0].Alone = nil
	}
	return results
}

func sizeOfHeader(header map[string][]string) (size int) {
	for name, values := range header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}

// equalsMayDiffer reports whether an equal element may be a second command or event, and so needs a case of its own.
func (r *Reader) equalsMayDiffer(p *Parsed) bool {
	return !r.required.MayDeriveID && (!ValidID(p.ID) || (p.isNamedAfterRow && !r.rows))
}

func asPartOf(alone func() (bus.Envelope, *Spec), origin func() string, index int) func() (bus.Envelope, *Spec) {
	return func() (bus.Envelope, *Spec) {
		e, spec := alone()
		return WithPartOf(e, origin(), index), spec
	}
}

// keepValidAsMapped makes the case of an element that fails in the user's decoder keep its
// message, with the stamps in headers, in place of a copy of the enclosing fields.
func (m *reading) keepValidAsMapped(results []Result, origin func() string) {
	r, subject, anyCase := m.Reader, m.envelope.Subject, HasAnyCase(m.envelope.Header)
	for i := range results {
		result := &results[i]
		needsHeaders := result.Revisable || result.RemovedFields != ""
		if result.Skipped || result.Err != nil || needsHeaders {
			continue
		}
		message := result.Message
		result.Alone = func() (bus.Envelope, *Spec) {
			kept := message
			kept.Ignored = r.IgnoredPaths(kept)
			e, spec := aloneOf(kept, subject, origin, i)()
			if anyCase {
				e.Header[HeaderAnyCase] = []string{"true"}
			}
			return e, spec
		}
	}
}

// invalidElements adds up what the cases of a body's invalid elements would keep beside those elements.
// Each has a copy of the enclosing fields, so that a body of 1 MiB could otherwise take 10 GiB.
type invalidElements struct {
	count    int
	bytes    int64
	firstErr error
}

func (e *invalidElements) add(err error, bytes int) {
	e.count++
	e.bytes += int64(bytes)
	e.firstErr = cmp.Or(e.firstErr, err)
}

func (e *invalidElements) checkLimit() error {
	if e.bytes <= bus.MaxMappedBytes {
		return nil
	}
	return fmt.Errorf("rows: %d are invalid, and a case for each would be over the limit of %d MiB in all; the first: %w",
		e.count, bus.MaxMappedBytes>>20, e.firstErr)
}

var errNoRows = errors.New("rows are missing")

func (m *reading) findArray() (rows array, err error) {
	field := m.elements.parts[0]
	holder, index := field.first(&m.scope, isEmptyString)
	switch {
	case index < 0 && m.isJSON && field.isNull(&m.scope):
		return array{value: jsonvalue.NewString("")}, nil
	case index < 0:
		if cause := m.whyUnreadable(field); cause != nil {
			return rows, fmt.Errorf("rows: %s cannot be read: %w", m.elements, cause)
		}
		return rows, fmt.Errorf("%w: nothing in %s", errNoRows, m.elements)
	}

	rows = array{path: field[index], holder: holder}
	rows.value, err = holder.Embedded()
	switch {
	case err != nil:
		return rows, fmt.Errorf("rows: the string in %s is %w", m.elements, err)
	case rows.value.Kind() == jsonvalue.Object:
		rows.elements = []jsonvalue.Value{rows.value}
	case rows.value.Kind() != jsonvalue.Array:
		return rows, fmt.Errorf("rows: %s holds no array", m.elements)
	}
	limit := bus.MaxMessagesPerEnvelope
	if m.rows {
		limit = maxElementsInFile
	}
	for value := range rows.value.Elements() {
		if len(rows.elements) == limit {
			return rows, fmt.Errorf("rows: %s has more than the limit of %d elements", m.elements, limit)
		}
		rows.elements = append(rows.elements, value)
	}
	return rows, nil
}

// withoutArray returns the result of a body whose rows cannot be found. It is skipped
// only if Fields.Where is false for the fields that it has, whatever its rows would hold.
func (m *reading) withoutArray(cause error) Result {
	if m.where != nil {
		found, err := m.where.evaluate(&m.scope)
		if err == nil && !found.holds && found.missing == nil {
			return Result{Skipped: true}
		}
	}
	_ = m.readStampFields() // whatever stamps it has are for its case
	_ = m.setStamps(&m.parsed.Message, &m.raw)
	return m.wholeIsInvalid(cause)
}

// wholeIsInvalid returns the result of a body that cannot be read at all.
func (m *reading) wholeIsInvalid(cause error) Result {
	if m.elements.isSet() {
		m.parsed.ID = "" // a retry will find rows, and none of them has the envelope's ID
	}
	result := m.resultWith(cause)
	if !errors.Is(cause, errNoRows) { // what has not been read may have its own type, or be a delete
		result.Doubt.OfType = m.hasTypeInBody()
		result.Doubt.OfDelete = result.Doubt.OfDelete || m.deleted != nil
	}
	return result
}

// prepareForElements works out what the elements have in common.
func (m *reading) prepareForElements(rows *array) {
	for _, p := range m.ignore {
		if value, ok := m.body.Open(p.name); ok {
			value.Omit()
		}
	}
	if rows.holder != m.body {
		if holder, ok := m.body.Open(strings.TrimSuffix(rows.path.name, selfSuffix)); ok {
			holder.Omit()
		}
		m.element.enclosing = digestOfValue(m.body)
	}

	// An element that lacks the key which others have must not take a field of that name from the body.
	for _, p := range slices.Concat(m.fields[stampKey].parts...) {
		hasField := func(value jsonvalue.Value) bool {
			_, ok := value.Reach(p.name)
			return ok
		}
		if p.place == inRow && hasField(m.body) && slices.ContainsFunc(rows.elements, hasField) {
			m.rowOnly = append(m.rowOnly, p.name)
		}
	}
}

func (s *scope) enter(element jsonvalue.Value) {
	s.row, _ = element.Embedded() // damaged JSON stays a string, which is no row
	s.isElement = true
}

// addPositionToSharedID tells apart the elements of an envelope that has one ID for them all.
func (m *reading) addPositionToSharedID() {
	p := &m.parsed
	if !m.isElement || p.ID == "" || p.isNamedAfterRow || m.isEvent || m.raw[stampID].overridden {
		return
	}
	for _, part := range m.fields[stampID].parts {
		if _, index := part.first(&m.scope, isEmptyString); index >= 0 {
			if _, isOwn := m.findInRow(part[index]); isOwn && m.raw[stampID].fromField {
				return
			}
		}
	}
	m.element.sharesID = true
	p.ID += "," + strconv.Itoa(m.element.index)
	p.IDWithNumbers = ""
}

const nullElement = "null,"

// nulls returns how many go before the element when it is kept alone. They keep its position, for its ID.
func (e element) nulls() int {
	if e.sharesID {
		return e.index
	}
	return 0
}

// alone returns Result.Alone for an element, given its text and a function that replaces the array.
func (e element) alone(envelope bus.Envelope, replace func([]byte) []byte, text []byte) func() (bus.Envelope, *Spec) {
	nulls := e.nulls()
	return func() (bus.Envelope, *Spec) {
		alone := envelope
		alone.Body = replace(slices.Concat([]byte("["+strings.Repeat(nullElement, nulls)), text, []byte("]")))
		return alone, nil
	}
}
