package main

import (
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/handler"
)

// endpoint settles each request. A real one checks its sender's signature first.
type endpoint struct{ handler *handler.Handler }

type answer struct {
	Verdict handler.Verdict `json:"verdict"`
	Case    string          `json:"case,omitempty"`
	Reason  string          `json:"reason,omitempty"`
}

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, bus.MaxDataBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		http.Error(w, "the body is over 8 MiB", http.StatusRequestEntityTooLarge)
		return
	} else if err != nil {
		http.Error(w, "the body was cut short", http.StatusBadRequest)
		return
	}

	outcome, err := e.handler.ProcessEnvelope(r.Context(), bus.Envelope{Header: stampsOf(r), Body: body})
	if err != nil {
		// No verdict is known to be stored, so the sender must try again.
		slog.Warn("a request was not settled", "error", err)
		delay, _ := handler.RetryDelay(err)
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(max(delay, time.Second).Seconds()))))
		http.Error(w, "try again", http.StatusServiceUnavailable)
		return
	}

	// Every verdict is stored, so none is an error that a sender should retry.
	w.Header().Set("Content-Type", "application/json")
	if outcome.Case != "" {
		w.WriteHeader(http.StatusAccepted) // a person will look at it
	}
	_ = json.NewEncoder(w).Encode(answer{outcome.Verdict, outcome.Case, outcome.Reason}) // a sender that has gone retries
}

// stampsOf leaves out the other headers. They may differ with each retry, and an invalid
// message would then open a case each time.
func stampsOf(r *http.Request) http.Header {
	header := r.Header.Clone()
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		switch name {
		case bus.HeaderID, bus.HeaderKey, bus.HeaderSource, bus.HeaderTime, bus.HeaderType, bus.HeaderSeq, bus.HeaderDeleted, bus.HeaderEncoding, "Content-Type":
			return false
		}
		return !strings.HasPrefix(name, "Ce-") // of a CloudEvent
	})
	return header
}
