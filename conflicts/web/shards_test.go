package web_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestPagesGoOnWithoutAShardAndSaySo(t *testing.T) {
	t.Parallel()
	store := memstore.New()
	var isDown atomic.Bool
	o := serveOffice(t, testenv.FailingWhen(store, func(namespace string) error {
		if isDown.Load() && strings.HasSuffix(namespace, "1of3") {
			return errors.New("connection refused")
		}
		return nil
	}), filepath.Join(t.TempDir(), "contacts.db"))
	var err error
	o.contacts, err = handler.NewRecordKeeper("contacts", store, handler.Config{Shards: 3, Logger: testenv.Quiet})
	testenv.Must(t, err)
	var ties [3]string // one of each shard
	for n := range 12 {
		key := fmt.Sprint("key", n)
		o.send(update(key+"a", key, "shop", "1"))
		ties[format.ShardOf(key, "", 3)] = o.send(update(key+"b", key, "billing", "2"))
	}
	const warning = "This page is incomplete"
	if body := o.page("", "", 200, ties[:]...); strings.Contains(body, warning) {
		t.Error("it warns while every shard is up")
	}

	isDown.Store(true)
	o.page("", "", 200, warning, "shard 1 of 3", ties[0], ties[2])
	o.page("?kind=failed", "", 200, warning, "No cases in the part that can be read")
	o.page("errors", "", 200, warning, "Nothing has failed in the part that can be read")
	o.page("activity", "", 200, warning)
	o.page("case?id="+ties[1], "", 503, "shard 1 of 3")
	o.page("bulk?action=dismiss&kind=tie", "", 503, "shard 1 of 3")
	wantText(t, o.api.Call("cases", "", 503, nil), "shard 1 of 3")
	wantText(t, o.api.Call("consumers", "", 200, nil), "shard 1 of 3", `"at_least":true`)

	o.decide("case?id="+ties[2], "do=dismiss&revision=1")
	if c := o.get(ties[2]); !c.State.Closed() {
		t.Errorf("a case of another shard is %s", c.State)
	}
}

func TestPagesGoOnWithoutTheListOfHandlersAndSaySo(t *testing.T) {
	t.Parallel()
	store := memstore.New()
	var isDown atomic.Bool
	o := serveOffice(t, testenv.FailingWhen(store, func(namespace string) error {
		if isDown.Load() && namespace == format.Directory {
			return errors.New("connection refused")
		}
		return nil
	}), filepath.Join(t.TempDir(), "contacts.db"))
	tieIn := func(name string) (id string) {
		var err error
		o.contacts, err = handler.NewRecordKeeper(name, store, handler.Config{Logger: testenv.Quiet})
		testenv.Must(t, err)
		o.send(update("a", "ada", "shop", "1"))
		return o.send(update("b", "ada", "billing", "2"))
	}
	const warning, unlisted, askForOne = "This page is incomplete", "list of handlers cannot be read", `name="handler"`
	known := tieIn("contacts")
	isDown.Store(true)
	o.page("", "", 503, unlisted, askForOne) // it has yet to hear of any

	isDown.Store(false)
	if body := o.page("", "", 200, known); strings.Contains(body, warning) {
		t.Error("it warns while the list is up")
	}
	unknown := tieIn("orders")
	isDown.Store(true)
	o.page("", "", 200, warning, unlisted, askForOne, known)
	o.page("errors", "", 200, warning, "Nothing has failed in the part that can be read")
	o.page("activity", "", 200, warning, "contacts")
	o.page("record?handler=contacts&key=ada", "", 200)
	o.page("case?id="+unknown, "", 503, unlisted)
	o.page("case?id="+known[:8], "", 503, unlisted)
	o.page("bulk?action=dismiss&kind=tie", "", 503, unlisted)
	o.page("?handler=misspelt", "", 503, "connection refused")
	for _, path := range []string{"cases", "consumers"} {
		wantText(t, o.api.Call(path, "", 503, nil), unlisted)
	}

	o.page("?handler=orders", "", 200, warning, unknown)
	if body := o.page("", "", 200, known, unknown); strings.Contains(body, "misspelt") {
		t.Error("it lists a handler that it has not found")
	}
	o.decide("case?id="+unknown, "do=dismiss&revision=1")
	isDown.Store(false)
	if c := o.get(unknown); !c.State.Closed() {
		t.Errorf("the case is %s", c.State)
	}
}
