package format

import (
	"slices"

	"github.com/lastword/lastword/internal/rule"
)

// Encode returns the value of the case's row, without any credentials in its headers.
func (c *Case) Encode() []byte {
	hasGroup := c.Kind.hasErrorGroups()
	eventsHaveFlags := slices.ContainsFunc(c.Events, Event.needsFlags)
	e := newEncoder(128 + len(c.Key) + len(c.Reason) + contendersSize(c.Contenders))
	e.byte(digestAlgorithm)
	encodeCode(&e, States, c.State)
	encodeCode(&e, Kinds, c.Kind)
	e.flags(c.HasID, hasGroup, c.Spec != nil, c.Decision != nil, len(c.Trace) > 0, c.EmitterKey != "", eventsHaveFlags,
		c.Corrects)
	e.count(c.Revision)
	e.time(c.OpenedAt)
	e.time(c.UpdatedAt)
	e.time(c.AnnounceAt)
	e.string(c.Reason)
	e.string(c.Key)
	e.position(c.Position)
	e.contenders(c.Contenders, c.Stands)
	e.string(c.FieldGroup)
	e.digests(c.PartContents)
	e.string(c.Subject)
	e.messageHeader(c.Header)
	e.strings(c.AskedSources)
	e.count(len(c.Events))
	for i := range c.Events {
		e.event(&c.Events[i], eventsHaveFlags)
	}
	if c.HasID {
		e.digest(c.Fingerprint)
	}
	if hasGroup {
		e.digest(c.Group)
	}
	if c.Spec != nil {
		e.spec(c.Spec)
	}
	if c.Decision != nil {
		e.decision(c.Decision)
	}
	if len(c.Trace) > 0 {
		e.messageHeader(c.Trace)
	}
	if c.EmitterKey != "" {
		e.string(c.EmitterKey)
	}
	return e.out
}

// DecodeCase returns nil for a row that is absent. It drops the credentials that format 1 may have stored.
func DecodeCase(id string, value []byte) (*Case, error) {
	if value == nil {
		return nil, nil
	}
	c, err := decodeCaseAsStored(id, value)
	c.dropCredentials()
	return c, err
}

func decodeCaseAsStored(id string, value []byte) (*Case, error) {
	c := &Case{ID: id}
	d := newDecoder("case "+id, value)
	d.algorithm()
	c.State = decodeCode(&d, States)
	c.Kind = decodeCode(&d, Kinds)
	var hasGroup, hasSpec, hasDecision, hasTrace, hasEmitterKey, eventsHaveFlags bool
	d.flags(&c.HasID, &hasGroup, &hasSpec, &hasDecision, &hasTrace, &hasEmitterKey, &eventsHaveFlags, &c.Corrects)
	c.Revision = int(d.uint())
	c.OpenedAt = d.time()
	c.UpdatedAt = d.time()
	c.AnnounceAt = d.time()
	c.Reason = d.string()
	c.Key = d.string()
	c.Position = d.position()
	c.Contenders, c.Stands = d.contenders()
	c.FieldGroup = d.string()
	c.PartContents = d.digests()
	c.Subject = d.string()
	c.Header = d.header()
	c.AskedSources = d.strings()
	for range d.count() {
		c.Events = append(c.Events, d.event(eventsHaveFlags))
	}
	if c.HasID {
		c.Fingerprint = d.digest()
	}
	if hasGroup {
		c.Group = d.digest()
	}
	if hasSpec {
		c.Spec = d.spec()
	}
	if hasDecision {
		c.Decision = d.decision()
		if value[0] == 1 { // that format shows a run only by its failure
			c.Decision.Begun = c.Decision.Failure != ""
		}
	}
	if hasTrace {
		c.Trace = d.header()
	}
	if hasEmitterKey {
		c.EmitterKey = d.string()
	}
	if len(c.Contenders) == 0 || (c.State == StateDecided && !hasDecision) {
		d.fail(damaged)
	}
	return c, d.finish()
}

// needsFlags reports whether the event has an optional part. Format 1 had none, and so no flags.
func (v Event) needsFlags() bool {
	return v.Bulk != "" || v.Outcome != "" || v.Request != rule.Digest{}
}

func (e *encoder) event(v *Event, withFlags bool) {
	e.time(v.At)
	e.count(v.Revision)
	e.string(string(v.Action))
	e.string(v.By)
	e.string(v.Detail)
	e.string(v.Note)
	hasRequest := v.Request != rule.Digest{}
	if withFlags {
		e.flags(v.Bulk != "", hasRequest, v.Outcome != "")
	}
	if v.Outcome != "" {
		encodeCode(e, outcomes, v.Outcome)
	}
	if hasRequest {
		e.digest(v.Request)
	}
	if v.Bulk != "" {
		e.string(v.Bulk)
	}
}

func (d *decoder) event(withFlags bool) Event {
	v := Event{
		At:       d.time(),
		Revision: int(d.uint()),
		Action:   Action(d.string()),
		By:       d.string(),
		Detail:   d.string(),
		Note:     d.string(),
	}
	var hasBulk, hasRequest, hasOutcome bool
	if withFlags {
		d.flags(&hasBulk, &hasRequest, &hasOutcome)
	}
	if hasOutcome {
		v.Outcome = decodeCode(d, outcomes)
	}
	if hasRequest {
		v.Request = d.digest()
	}
	if hasBulk {
		v.Bulk = d.string()
	}
	return v
}
