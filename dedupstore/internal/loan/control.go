package loan

import (
	"iter"
	"strings"
)

// controlWord returns the keyword of a statement in query that would begin or
// end a transaction, in PostgreSQL or SQLite. Savepoints are the borrower's own
// business. It guards against mistakes, not against a handler that is out to cheat.
func controlWord(query string) string {
	var statement [3]string // its first words
	var length int
	var inBody bool // of a trigger or function, which has semicolons and its own END
	for token := range tokens(query) {
		switch {
		case token != ";" && length < len(statement):
			statement[length] = token
			if length++; length == len(statement) && !strings.Contains(query, ";") {
				return controls(statement)
			}
		case token != ";":
			inBody = inBody || strings.EqualFold(token, "BEGIN") && strings.EqualFold(statement[0], "CREATE")
		default:
			if word := controls(statement); word == "END" && inBody {
				inBody = false
			} else if word != "" {
				return word
			}
			statement, length = [3]string{}, 0
		}
	}
	if word := controls(statement); word != "END" || !inBody {
		return word
	}
	return ""
}

func controls(statement [3]string) string {
	is := func(i int, word string) bool { return strings.EqualFold(statement[i], word) }
	switch {
	case is(0, "ROLLBACK") && !is(1, "TO") && !is(2, "TO"), is(0, "COMMIT"), is(0, "END"), is(0, "ABORT"), is(0, "BEGIN"):
		return strings.ToUpper(statement[0])
	case (is(0, "PREPARE") || is(0, "START")) && is(1, "TRANSACTION"):
		return strings.ToUpper(statement[0]) + " TRANSACTION"
	}
	return ""
}

// tokens yields the words and semicolons that are outside quotes and comments.
func tokens(query string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := query; rest != ""; {
			var token string
			switch c := rest[0]; {
			case strings.HasPrefix(rest, "--"):
				_, rest, _ = strings.Cut(rest, "\n")
			case strings.HasPrefix(rest, "/*"):
				_, rest, _ = strings.Cut(rest[2:], "*/")
			case c == '\'', c == '"', c == '`':
				_, rest, _ = strings.Cut(rest[1:], rest[:1])
			case (c == 'E' || c == 'e') && strings.HasPrefix(rest[1:], "'"):
				rest = afterEscapedString(rest[2:])
			case c == '$':
				rest = afterDollar(rest)
			case c == ';':
				token, rest = ";", rest[1:]
			case wordLength(rest) > 0:
				token, rest = rest[:wordLength(rest)], rest[wordLength(rest):]
			default:
				rest = rest[1:]
			}
			if token != "" && !yield(token) {
				return
			}
		}
	}
}

func wordLength(text string) (n int) {
	for n < len(text) && (text[n] == '_' || text[n] >= 0x80 || '0' <= text[n] && text[n] <= '9' || 'a' <= text[n]|0x20 && text[n]|0x20 <= 'z') {
		n++
	}
	return n
}

func afterEscapedString(text string) string {
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' || strings.HasPrefix(text[i:], "''") {
			i++
		} else if text[i] == '\'' {
			return text[i+1:]
		}
	}
	return ""
}

// afterDollar skips a parameter such as $1, or a string such as $tag$...$tag$.
func afterDollar(text string) string {
	end := 1 + wordLength(text[1:])
	if !strings.HasPrefix(text[end:], "$") {
		return text[end:]
	}
	_, rest, _ := strings.Cut(text[end+1:], text[:end+1])
	return rest
}
