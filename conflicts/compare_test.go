package conflicts_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
)

// A fixed seed, unless -rapid.seed gives another.
func init() { _ = flag.Set("rapid.seed", "20261225") }

func compare(data ...string) conflicts.Comparison {
	messages := make([]bus.Message, len(data))
	for i := range data {
		messages[i] = bus.Message{Data: []byte(data[i]), Deleted: data[i] == "delete"}
	}
	return conflicts.Compare(messages)
}

func TestCompare(t *testing.T) {
	for want, data := range map[string][]string{
		"a[0 0] b/c[0 1] b/d[0 1]": {`{"a":1.0,"b":{"c":"1"}}`, `{"b":{"d":null,"c":1}, "\u0061":1}`},
		"n[0 1]":                   {`{"n":9007199254740993}`, `{"n":9007199254740992}`},
		"a[0 1 2] a.b[0 1 1]":      {`{"a":{"b":1},"a.b":1}`, `{"a":{}}`, `{"a":null}`},
		"list[0 1 0]":              {`{"list":[1,2]}`, `{"list":[2,1]}`, `{"list":[1, 2]}`},
		"a[0 1]":                   {"delete", `{"a":1}`},
		"[0 1 2]":                  {`{"a":1}`, "\xff", "delete"},
		"[0 0]":                    {`[1]`, `[1.0]`},
		"[0 1]":                    {`{}`, "delete"},
	} {
		var got []string
		for _, f := range compare(data...) {
			got = append(got, fmt.Sprint(strings.Join(f.Path, "/"), f.Variants))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q gives %q, want %s", data, got, want)
		}
	}
}

func objects(depth int) *rapid.Generator[string] {
	values := rapid.SampledFrom([]string{`1`, `"}"`, `null`, `[{}]`, `{}`})
	if depth > 0 {
		values = rapid.OneOf(values, objects(depth-1), objects(depth-1))
	}
	return rapid.Map(rapid.MapOfN(rapid.SampledFrom([]string{`"a"`, `"b"`, `""`, `"\":{"`}), values, 0, 3), func(members map[string]string) string {
		var parts []string
		for _, name := range slices.Sorted(maps.Keys(members)) {
			parts = append(parts, name+":"+members[name])
		}
		return "{" + strings.Join(parts, ",") + "}"
	})
}

func TestMergingOneMessagesValuesGivesThatMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.SliceOfN(objects(3), 1, 3).Draw(t, "data")
		comparison := compare(data...)
		for i := range data {
			var got, want map[string]any
			merged := comparison.Merge(func(field int) []byte { return comparison[field].Values[i] })
			if json.Unmarshal(merged, &got) != nil || json.Unmarshal([]byte(data[i]), &want) != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%s came back as %s", data[i], merged)
			}
		}
	})
}
