package format

import (
	"time"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// EncodePolicy returns the value of the row at PolicyRef. It leaves out what is in the Schema.
// spec says how the handler reads messages, and may be nil.
func EncodePolicy(p *rule.Policy, spec *wire.Spec) []byte {
	e := newEncoder(32)
	e.flags(p.Converge, p.SeqAcrossSources, p.History, p.IgnoresVersions, p.FinalDeletes, p.HasTieRule,
		p.HasCurrent, spec != nil)
	e.strings(p.Prefer)
	e.int(int64(p.Precision))
	e.int(int64(p.MaxSkew))
	e.int(int64(p.Retention))
	if spec != nil {
		e.spec(spec)
	}
	if p.RecordRetention > 0 || p.DigestOnly || p.IsTransactional { // the first byte of flags is full
		e.flags(p.DigestOnly, p.IsTransactional)
		e.int(int64(p.RecordRetention))
	}
	return e.out
}

// DecodePolicy reads the row at PolicyRef, which may be absent, and completes it from the schema.
func DecodePolicy(value []byte, schema *Schema) (rule.Policy, error) {
	p, _, err := DecodePolicyAndSpec(value, schema)
	return p, err
}

// DecodePolicyAndSpec is DecodePolicy that also returns how the handler reads messages, or nil if the row does not say.
func DecodePolicyAndSpec(value []byte, schema *Schema) (_ rule.Policy, spec *wire.Spec, _ error) {
	p := rule.Policy{Mode: schema.Mode, ByVersion: schema.ByVersion, Granularity: schema.Granularity}
	if value == nil {
		return p, nil, nil
	}
	d := newDecoder("the handler's policy", value)
	var hasSpec bool
	d.flags(&p.Converge, &p.SeqAcrossSources, &p.History, &p.IgnoresVersions, &p.FinalDeletes, &p.HasTieRule,
		&p.HasCurrent, &hasSpec)
	p.Prefer = d.strings()
	p.Precision = time.Duration(d.int())
	p.MaxSkew = time.Duration(d.int())
	p.Retention = time.Duration(d.int())
	if hasSpec {
		spec = d.spec()
	}
	if len(d.in) > 0 {
		d.flags(&p.DigestOnly, &p.IsTransactional)
		p.RecordRetention = time.Duration(d.int())
	}
	return p, spec, d.finish()
}
