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
