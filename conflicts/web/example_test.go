package web_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/conflicts/web"
	"github.com/lastword/lastword/dedupstore/memstore"
)

func ExampleNew() {
	page, err := web.New(conflicts.New(memstore.New()), web.Config{
		Hosts: []string{"admin.example.com"},
		Authorize: func(r *http.Request) web.User {
			// Ask your own login. This believes a proxy, so nothing else may be able to reach the page.
			if name := r.Header.Get("X-Forwarded-User"); name != "" {
				return web.User{Name: name, Access: web.Decide}
			}
			return web.User{}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/review/", page)

	for _, user := range []string{"", "support"} {
		request, answer := httptest.NewRequest(http.MethodGet, "https://admin.example.com/review/", nil), httptest.NewRecorder()
		request.Header.Set("X-Forwarded-User", user)
		mux.ServeHTTP(answer, request)
		fmt.Printf("%q gets %d\n", user, answer.Code)
	}
	// Output:
	// "" gets 403
	// "support" gets 200
}
