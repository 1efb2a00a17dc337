// Package web is the review page of the anomalies queue, and its JSON API.
//
// Mount it under any path that ends in a slash, with or without http.StripPrefix:
//
//	config := web.Config{Authorize: whoIsThis, Hosts: []string{"admin.example.com"}}
//	page, err := web.New(conflicts.New(store), config)
//	mux.Handle("/review/", page)
//
// It loads nothing from elsewhere. The API is described at api/v1/openapi.json.
package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/internal/state"
)

// Config says who may use the page, and where.
type Config struct {
	// Authorize is required. It is called for every request, and returns the zero
	// User to refuse it. To send people to a login, wrap the page in your own handler.
	Authorize func(*http.Request) User

	// Hosts lists the names that the page is reached by, without ports. Requests
	// for other names are refused, so that another site cannot point its own name
	// here. localhost and IP addresses are always allowed.
	Hosts []string

	// Logger gets the store's failures. It defaults to slog.Default().
	Logger *slog.Logger
}

// User is someone who has been let in.
type User struct {
	// Name goes into the audit trail.
	Name   string
	Access Access
}

// Access is what a user may do. The zero Access is nothing.
type Access int

const (
	// Read lets a user see every case, with its messages' data.
	Read Access = iota + 1

	// Decide lets them decide cases and add notes too.
	Decide
)

const (
	requestTimeout = 30 * time.Second

	// maxBodyBytes has room for the largest data, percent-encoded.
	maxBodyBytes = 3*bus.MaxDataBytes + 1<<20
)

type server struct {
	queue  *conflicts.Queue
	config Config
	routes *http.ServeMux
}

// New returns the page for a queue.
func New(queue *conflicts.Queue, config Config) (http.Handler, error) {
	if queue == nil || config.Authorize == nil {
		return nil, errors.New("web: a queue and Config.Authorize are required")
	}
	hosts := config.Hosts
	config.Hosts = nil
	config.Logger = cmp.Or(config.Logger, slog.Default())
	for _, host := range hosts {
		if host == "" || strings.ContainsAny(host, ":/* ") {
			return nil, fmt.Errorf("web: host %q must be a bare name, such as review.example.com", host)
		}
		config.Hosts = append(config.Hosts, hostName(host))
	}

	s := &server{queue: queue, config: config, routes: http.NewServeMux()}
	for pattern, serve := range s.pageRoutes() {
		s.route(pattern, serve)
	}
	for pattern, serve := range s.apiRoutes() {
		s.route(pattern, serve)
	}
	return s, nil
}

// call is a request that has been let in.
type call struct {
	*http.Request
	w    http.ResponseWriter
	user User
}

type userKey struct{}

func (s *server) route(pattern string, serve func(*call) error) {
	s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		c := &call{r, w, r.Context().Value(userKey{}).(User)}
		var err error = failure{http.StatusForbidden, "You may read cases, but not change them."}
		if r.Method != http.MethodPost || c.user.Access == Decide {
			err = serve(c)
		}
		if err != nil {
			s.fail(c, err)
		}
	})
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	protect(w.Header())
	user, refusal := s.admit(r)
	if refusal != "" {
		http.Error(w, refusal, http.StatusForbidden)
		return
	}
	if r.URL.Path == "" { // the mount point without its slash, from which relative links would not work
		original, _, _ := strings.Cut(r.RequestURI, "?")
		redirect(w, "./"+original[strings.LastIndex(original, "/")+1:]+"/")
		return
	}

	// If these deadlines cannot be set, the server's own timeouts apply.
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(2 * requestTimeout))
	_ = control.SetWriteDeadline(time.Now().Add(3 * requestTimeout))
	ctx, cancel := context.WithTimeout(context.WithValue(r.Context(), userKey{}, user), requestTimeout)
	defer cancel()
	r = r.WithContext(ctx)
	r.URL = &url.URL{Path: localPath(r.URL.Path), RawQuery: r.URL.RawQuery}
	r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	s.routes.ServeHTTP(w, r)
}

// localPath drops the mount point. It need not be known, since the pages are
// all in one directory, and every link is relative.
func localPath(path string) string {
	path = "/" + path
	if api := strings.LastIndex(path, apiPrefix); api >= 0 && isAPI(path[api:]) {
		return path[api:]
	}
	return path[strings.LastIndex(path, "/"):]
}

// redirect keeps the location relative, which http.Redirect would not.
func redirect(w http.ResponseWriter, location string) {
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusSeeOther)
}

// failure is an error of the request.
type failure struct {
	status int
	text   string
}

func (f failure) Error() string { return f.text }

func badRequest(format string, args ...any) error {
	return failure{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

func (s *server) statusOf(err error) int {
	if f, ok := errors.AsType[failure](err); ok {
		return f.status
	}
	_, changed := errors.AsType[*conflicts.ChangedError](err)
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case changed:
		return http.StatusConflict
	case tooLarge:
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, conflicts.ErrRefused):
		return http.StatusBadRequest
	case errors.Is(err, conflicts.ErrNotFound), errors.Is(err, conflicts.ErrNoHandler), errors.Is(err, state.ErrRenamed):
		return http.StatusNotFound
	case !errors.Is(err, conflicts.ErrBusy) && !errors.Is(err, context.Canceled):
		s.config.Logger.Error("the review page cannot use the store", "error", err)
	}
	return http.StatusServiceUnavailable
}

func (s *server) fail(c *call, err error) {
	if strings.HasPrefix(c.URL.Path, apiPrefix) {
		failAPI(c, s.statusOf(err), err)
		return
	}
	status := s.statusOf(err)
	if err := render(c, status, "error", http.StatusText(status), err.Error()); err != nil {
		http.Error(c.w, http.StatusText(status), status)
	}
}
