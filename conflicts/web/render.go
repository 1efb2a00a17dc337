package web

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/lastword/lastword/internal/english"
	"github.com/lastword/lastword/internal/state"
)

//go:embed assets templates
var files embed.FS

// templates are parsed on first use, so that importing the package costs nothing.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"text": visible, "line": oneLine, "clip": clip, "number": english.Number, "plural": english.Plural, "sentence": sentence,
		"ago": ago, "stamp": stamp, "instant": instant, "href": href, "add": func(a, b int) int { return a + b },
		"headline": headlineOf,
	}).ParseFS(files, "templates/*.html"))
})

func (s *server) pageRoutes() map[string]func(*call) error {
	return map[string]func(*call) error{
		"GET /{$}":       despiteGaps(s.queuePage),
		"GET /errors":    despiteGaps(s.errorsPage),
		"GET /next":      despiteGaps(s.nextCase),
		"GET /case":      despiteGaps(s.casePage),
		"POST /case":     despiteGaps(s.submitCase),
		"GET /data":      s.download,
		"GET /bulk":      s.bulkPage,
		"POST /bulk":     s.decideBulk,
		"GET /record":    s.recordPage,
		"GET /activity":  despiteGaps(s.activityPage),
		"GET /style.css": asset("text/css; charset=utf-8", "style.css", "style/*.css"),
		"GET /keys.js":   asset("text/javascript; charset=utf-8", "keys.js", "script/*.js"),
		"GET /icon.svg":  asset("image/svg+xml", "icon.svg"),
	}
}

// despiteGaps lets a page go on without the shards, or the list of handlers, that cannot be read. Its frame names them.
// A bulk decision must not: it would act on more cases than its preview had shown.
func despiteGaps(serve func(*call) error) func(*call) error {
	return func(c *call) error {
		ctx, _ := state.AllowGaps(c.Context())
		c.Request = c.WithContext(ctx)
		return serve(c)
	}
}

// asset serves the files that some patterns match as one, so that a page needs few requests.
func asset(contentType string, patterns ...string) func(*call) error {
	return func(c *call) error {
		var joined []byte
		for _, pattern := range patterns {
			names, _ := fs.Glob(files, "assets/"+pattern) // it fails only for a malformed pattern
			for _, name := range names {
				content, err := files.ReadFile(name)
				if err != nil {
					return err
				}
				joined = append(joined, content...)
			}
		}
		respond(c, http.StatusOK, contentType, joined)
		return nil
	}
}

func respond(c *call, status int, contentType string, body []byte) {
	c.w.Header().Set("Content-Type", contentType)
	c.w.WriteHeader(status)
	_, _ = c.w.Write(body) // there is nobody left to tell
}

// frame is what every page is given.
type frame[T any] struct {
	Name, Title string
	User        User
	Search      string
	Gaps        []state.Gap
	Page        T
}

func (f frame[T]) MayDecide() bool { return f.User.Access == Decide }

// LacksList reports whether the page has only the handlers that it knew of before their list went down.
func (f frame[T]) LacksList() bool { return len(f.Gaps) > 0 && f.Gaps[0].Handler == "" }

func render[T any](c *call, status int, name, title string, page T) error {
	var body bytes.Buffer
	search := cmp.Or(c.URL.Query().Get("q"), c.URL.Query().Get("prefix"))
	gaps := state.GapsIn(c.Context()).List("")
	err := templates().ExecuteTemplate(&body, name+".html", frame[T]{name, title, c.user, search, gaps, page})
	if err == nil {
		respond(c, status, "text/html; charset=utf-8", body.Bytes())
	}
	return err
}

// href links to a page, given the names and values of its query. It leaves out empty values.
func href(page string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return link(page, query)
}

func link(page string, query url.Values) string {
	return strings.TrimSuffix(page+"?"+query.Encode(), "?")
}
