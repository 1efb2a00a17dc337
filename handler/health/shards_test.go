package health_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/health"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestReplicaIsReadyWhileAnyShardWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := testenv.NewNodes()
		h, err := handler.NewRecordKeeper("contacts", nodes.Backend().Open(), handler.Config{Shards: 2, Logger: testenv.Quiet})
		testenv.Must(t, err)
		testenv.Background(t, func(ctx context.Context) error { return h.Maintain(ctx, nil) })
		time.Sleep(time.Second)
		for shard, want := range []string{
			`200 {"healthy":false,"handlers":{"contacts":"shard 0 of 2: the store is down or refuses writes"}}`,
			`503 {"healthy":false,"handlers":{"contacts":"the store is down or refuses writes"}}`,
		} {
			defer nodes.Freeze(shard)()
			answer := httptest.NewRecorder()
			health.Endpoint(h).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
			if got := fmt.Sprint(answer.Code, " ", answer.Body); got != want+"\n" {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
}
