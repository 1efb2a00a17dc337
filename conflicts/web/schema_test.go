package web_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// schema is an object in the OpenAPI file.
type schema map[string]json.RawMessage

func decode[T any](text json.RawMessage) (value T) {
	_ = json.Unmarshal(text, &value) // what is absent, or of another type, is zero
	return value
}

func (s schema) at(path ...string) schema {
	for _, name := range path {
		s = decode[schema](s[name])
	}
	return s
}

// members returns those that a schema describes and requires, following $ref and allOf.
func (s schema) members(of schema) (described schema, required []string) {
	described, required = schema{}, decode[[]string](of["required"])
	maps.Copy(described, of.at("properties"))
	parts := decode[[]schema](of["allOf"])
	if ref := decode[string](of["$ref"]); ref != "" {
		parts = append(parts, s.at(strings.Split(ref, "/")[1:]...))
	}
	for _, part := range parts {
		more, alsoRequired := s.members(part)
		maps.Copy(described, more)
		required = append(required, alsoRequired...)
	}
	return described, required
}

// check lists where the members of a value differ from those described, at any depth.
func (s schema) check(of schema, value json.RawMessage) (faults []string) {
	if of == nil {
		return []string{"nothing is described"}
	}
	if items := of.at("items"); items != nil {
		for _, item := range decode[[]json.RawMessage](value) {
			faults = append(faults, s.check(items, item)...)
		}
	}
	described, required := s.members(of)
	actual := decode[schema](value)
	for _, name := range slices.DeleteFunc(required, func(name string) bool { return actual[name] != nil }) {
		faults = append(faults, name+" is missing")
	}
	for name, member := range actual {
		if len(described) == 0 {
			break // it is a map, or a message's data
		}
		for _, fault := range s.check(described.at(name), member) {
			faults = append(faults, fmt.Sprint(name, ": ", fault))
		}
	}
	return faults
}
