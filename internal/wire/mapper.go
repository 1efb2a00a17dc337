package wire

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/redact"
)

// Mapping says which bus.Mapper a reader has, since a function cannot be stored in a Spec.
type Mapping uint8

// The mappings are stored by value.
const (
	NoMap      Mapping = iota
	HandlerMap         // handler.Config.Map
	ReplayMap          // replay.Options.Map

	// AfterMap reads a message that a Mapper has made, and whose stamps are now in its headers.
	AfterMap

	// CurrentMap is HandlerMap in the case of a handler with code, which a retry reads as the handler then does.
	CurrentMap
)

// ErrNeedsMap is the error of a Spec whose reader only the program with the Mapper can make.
var ErrNeedsMap = errors.New("it was read by a Map function that this program does not have")

var errMappedWithoutID = errors.New("ID is missing: the mapped message has none, and only mode Latest derives one")

// placeholderID stands in for an ID that is derived later. It keeps data that looks like a CloudEvent from giving one.
const placeholderID = "derived"

// NewMapReader returns a reader that gives each envelope, or each row of a file, to a mapper.
func NewMapReader(mapper bus.Mapper, spec Spec, required Required) *Reader {
	return &Reader{spec: spec, required: required, mapper: mapper}
}

// HasMapper reports whether reading calls the user's code, which may block.
func (r *Reader) HasMapper() bool { return r.mapper != nil }

// Mapper returns the one that r was made with, or nil.
func (r *Reader) Mapper() bus.Mapper { return r.mapper }

// MaySplit reports whether an envelope may give several results.
func (r *Reader) MaySplit() bool { return r.HasMapper() || r.spec.Fields.Rows != "" }

func (r *Reader) readMapped(results []Result, in *input) []Result {
	var headers rawStamps
	marks, _ := headers.readHeaders(in.Header) // the headers are otherwise the mapper's business
	switch {
	case in.use == stampsAsHeaders:
		result := r.readMappedMessage(in.stamps)
		result.Alone = aloneOf(in.stamps, "", nil, 0)
		return append(results, result)
	case marks.isLineForm:
		return append(results, r.readPublished(in, headers[stampID].text != ""))
	case r.spec.Map == AfterMap:
		return append(results, r.readAfterMap(in, headers[stampID].text != ""))
	}

	messages, err := callMapper(r.mapper, in.Envelope)
	switch {
	case err != nil && !errors.Is(err, bus.ErrNeedsReview):
		return append(results, Result{Parsed: stampsForCase(messages, true), Err: err, Doubt: Doubt{OfType: true}})
	case err != nil:
		results = r.appendMapped(results, in, messages, true)
		return append(results, Result{Parsed: stampsForCase(messages, false), Err: err, Doubt: Doubt{OfType: true}})
	case len(messages) == 0:
		return append(results, Result{Skipped: true})
	}

	// A case keeps the whole envelope only if that has no other message, and a retry will have the mapper.
	results = r.appendMapped(results, in, messages, len(messages) > 1 || r.spec.Map == ReplayMap)
	last := &results[len(results)-1]
	if len(messages) > 1 || last.Err != nil {
		return results
	}
	if last.ID == headers[stampID].text {
		last.Err = r.readEmitted(in.Envelope, messages[0].ID, &last.Parsed)
	}
	// A mapper that reads the headers has seen the delete, and may turn it into an update on purpose.
	last.lostDelete = !last.Deleted && headers.announceDelete() && !r.takesIDFromHeader(in.Envelope, messages[0].ID)
	return results
}

// readEmitted honours the headers that another handler's Emit sets, for a message that a mapper has passed on.
// Anyone can add them to a signed webhook, so they count only if the mapper has taken mappedID from a header too.
func (r *Reader) readEmitted(e bus.Envelope, mappedID string, p *Parsed) error {
	revisable := p.Seq.Valid && r.required.Key && isRevisable(e.Header)
	removes := r.required.Key && RemovedIn(e.Header) != ""
	if (!revisable && !removes) || !r.takesIDFromHeader(e, mappedID) {
		return nil
	}
	p.Revisable = revisable
	return r.readRemoved(e.Header, p)
}

// takesIDFromHeader reports whether the mapper no longer gives an ID once the headers that may hold it are gone.
func (r *Reader) takesIDFromHeader(e bus.Envelope, id string) bool {
	e.Header = maps.Clone(e.Header)
	maps.DeleteFunc(e.Header, func(name string, _ []string) bool {
		return sameName(name, bus.HeaderID) || isBrokerIDHeader(name)
	})
	messages, err := callMapper(r.mapper, e)
	return err != nil || !slices.ContainsFunc(messages, func(m bus.Message) bool { return m.ID == id })
}

func (r *Reader) appendMapped(results []Result, in *input, messages []bus.Message, keepApart bool) []Result {
	origin := originOf(&in.Envelope)
	for i, m := range messages {
		m = withEdits(m, &in.stamps)
		result := r.readMappedMessage(m)
		if keepApart {
			result.Alone = aloneOf(m, in.Subject, origin, i)
		}
		results = append(results, result)
	}
	return results
}

// stampsForCase returns what an envelope's case is filed under, from the messages that came with a mapper's error.
func stampsForCase(messages []bus.Message, withID bool) (p Parsed) {
	if len(messages) == 0 || slices.ContainsFunc(messages, func(m bus.Message) bool { return m.Key != messages[0].Key }) {
		return p
	}
	if len(messages) == 1 && withID {
		p.Message = messages[0]
	}
	p.Key = messages[0].Key
	return p
}

func withEdits(m bus.Message, edits *bus.Message) bus.Message {
	m.ID = cmp.Or(edits.ID, m.ID)
	m.Key = cmp.Or(edits.Key, m.Key)
	m.Version = cmp.Or(edits.Version, m.Version)
	if !edits.Time.IsZero() {
		m.Time = edits.Time
	}
	return m
}

// callMapper shares no memory with the mapper. A panic becomes an error.
func callMapper(mapper bus.Mapper, e bus.Envelope) (messages []bus.Message, err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			messages = nil
			err = redact.Errorf("Map panicked: %s", redact.Value(fmt.Sprint(panicked)))
		}
	}()
	messages, err = mapper(CloneEnvelope(e))
	if limitErr := checkMappedLimits(messages); limitErr != nil {
		return nil, cmp.Or(err, limitErr)
	}
	messages = slices.Clone(messages)
	for i := range messages {
		m := &messages[i]
		m.Data = bytes.Clone(m.Data)
		m.Ignored = slices.Clone(m.Ignored)
		m.Meta = maps.Clone(m.Meta)
	}
	return messages, err
}

func checkMappedLimits(messages []bus.Message) error {
	if len(messages) > bus.MaxMessagesPerEnvelope {
		return fmt.Errorf("the envelope holds %d messages, over the limit of %d", len(messages), bus.MaxMessagesPerEnvelope)
	}
	size := 0
	for i := range messages {
		size += len(messages[i].Data)
	}
	if size > bus.MaxMappedBytes {
		return fmt.Errorf("the envelope's messages have %d bytes of data, over the limit of %d MiB", size, bus.MaxMappedBytes>>20)
	}
	return nil
}

// CloneEnvelope returns a copy that shares no memory with e.
func CloneEnvelope(e bus.Envelope) bus.Envelope {
	e.Body = bytes.Clone(e.Body)
	e.Header = maps.Clone(e.Header)
	for name, values := range e.Header {
		e.Header[name] = slices.Clone(values)
	}
	return e
}

// readMappedMessage checks and digests a message whose stamps are all set, and derives its ID if it may.
func (r *Reader) readMappedMessage(m bus.Message) Result {
	row, err := r.takeRowNote(&m)
	if err != nil {
		return Result{Parsed: Parsed{Message: m}, Err: err}
	}
	derivesID := m.ID == "" && (r.required.MayDeriveID || r.required.Forwards)
	if derivesID {
		m.ID = placeholderID
	}
	if m.ID == "" {
		return Result{Parsed: Parsed{Message: m}, Err: errMappedWithoutID}
	}
	p, err := r.Message(m)
	r.setWholeRow(&p, row)
	switch {
	case derivesID && err == nil:
		p.ID = deriveMessageID(&p)
	case derivesID:
		p.ID = ""
	}
	return Result{Parsed: p, Err: err}
}

// HasDerivedID reports whether the message is named after its stamps and content.
func (p *Parsed) HasDerivedID() bool { return p.isNamedAfterRow || p.ID == deriveMessageID(p) }

// deriveMessageID names a message by its stamps and content.
func deriveMessageID(p *Parsed) string {
	seq := ""
	if p.Seq.Valid {
		seq = strconv.FormatInt(p.Seq.N, 10)
	}
	at := strconv.FormatInt(p.Time.UnixNano(), 10)
	if !p.Version.IsZero() { // a time then orders nothing, and may be that of each sending
		at = "version " + p.Version.String()
	}
	return digest.DerivedID(digest.Of("message", p.Key, p.Source, at, seq, p.Type, string(p.Content[:])), p.Key)
}
