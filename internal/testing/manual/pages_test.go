package manual

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const gettingStarted = "docs/getting-started.md"

// snippet is a fenced block, whose text starts on a line of a page.
type snippet struct {
	page, language, text string
	line                 int
}

func (s snippet) String() string { return fmt.Sprintf("%s:%d", s.page, s.line) }

func inCheckout(path ...string) string { return filepath.Join(testenv.Root(), filepath.Join(path...)) }

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	return string(text)
}

func pages(t *testing.T) []string {
	paths, err := filepath.Glob(inCheckout("docs", "*.md"))
	testenv.Must(t, err)
	for i := range paths {
		paths[i] = "docs/" + filepath.Base(paths[i])
	}
	return append(paths, "README.md")
}

var fenced = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

func snippets(t *testing.T, pages ...string) (found []snippet) {
	for _, page := range pages {
		text := read(t, inCheckout(page))
		for _, at := range fenced.FindAllStringSubmatchIndex(text, -1) {
			found = append(found, snippet{page, text[at[2]:at[3]], text[at[4]:at[5]], 1 + strings.Count(text[:at[4]], "\n")})
		}
	}
	return found
}

func only(language string, all []snippet) []snippet {
	return slices.DeleteFunc(all, func(s snippet) bool { return s.language != language })
}

func TestSnippetsOfData(t *testing.T) {
	t.Parallel()
	for _, s := range snippets(t, pages(t)...) {
		switch s.language {
		case "go", "sh": // other tests have these
		case "acl": // the command line's tests run under these rules
		case "conf":
			if s.page == "docs/redis.md" {
				wantInCompose(t, s)
			} else if s.page != "docs/nats.md" {
				t.Errorf("no test reads the configuration at %s", s)
			}
		case "json":
			if !decodesAs[bus.Announcement](s.text) && !decodesAs[bus.DoubleCheck](s.text) && !isLineForm(s.text) {
				t.Errorf("%s is not an announcement, a double-check or a message", s)
			}
		case "yaml":
			if s.text != read(t, inCheckout("examples/metrics/alerts.yml")) {
				t.Errorf("%s is not the example's alerts.yml", s)
			}
		case "text":
			if !strings.Contains(read(t, inCheckout("examples/contacts/main_test.go")), "`"+s.text+"`") {
				t.Errorf("%s is not what the example is tested to print", s)
			}
		default:
			t.Errorf("no test knows what to do with %s", s)
		}
	}
}

// wantInCompose checks that the tests' Redis runs with the settings in a snippet.
func wantInCompose(t *testing.T, s snippet) {
	for setting := range strings.Lines(s.text) {
		arguments := `"--` + strings.Join(strings.Fields(setting), `", "`) + `"`
		if !strings.Contains(read(t, inCheckout("docker-compose.yml")), arguments) {
			t.Errorf("%s has %q, and docker-compose.yml does not", s, setting)
		}
	}
}

func decodesAs[T any](text string) bool {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(new(T)) == nil
}

func isLineForm(text string) bool {
	var line struct {
		bus.Message
		Seq  int64
		Data json.RawMessage
	}
	err := json.Unmarshal([]byte(text), &line)
	line.Message.Seq, line.Message.Data = bus.SeqOf(line.Seq), line.Data
	return err == nil && string(line.Line())+"\n" == text
}

func TestLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`) // with no scheme
	for _, page := range append(pages(t), "CHANGELOG.md") {
		for _, parts := range link.FindAllStringSubmatch(fenced.ReplaceAllString(read(t, inCheckout(page)), ""), -1) {
			target := inCheckout(filepath.Dir(page), parts[1])
			anchor := parts[2]
			if parts[1] == "" {
				target = inCheckout(page)
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s: %s leads nowhere", page, parts[0][1:])
			}
		}
		if page != "README.md" && !strings.Contains(read(t, inCheckout("README.md")), "("+page+")") {
			t.Errorf("the README does not list %s", page)
		}
	}
}

func anchors(page string) (found []string) {
	dropped := regexp.MustCompile(`\]\(.*?\)|[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		found = append(found, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return found
}
