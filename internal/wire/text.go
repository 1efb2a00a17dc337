package wire

import (
	"strconv"
	"strings"
)

// Quote shortens and quotes a user's text for an error message.
func Quote(text string) string {
	const most = 80
	if len(text) > most {
		return strconv.Quote(strings.ToValidUTF8(text[:most], "")) + "..."
	}
	return strconv.Quote(text)
}

// NoFormula keeps a spreadsheet from running a user's text in a cell of CSV.
// Text that looks as if it had been guarded gets another quote, so that the guard can be undone.
func NoFormula(text string) string {
	if trimmed := strings.TrimLeft(text, " '"); trimmed != "" && strings.ContainsRune("=+-@\t\r\n", rune(trimmed[0])) {
		return "'" + text
	}
	return text
}

// UndoNoFormula is the inverse of NoFormula.
func UndoNoFormula(cell string) string {
	if text, isQuoted := strings.CutPrefix(cell, "'"); isQuoted && NoFormula(text) != text {
		return text
	}
	return cell
}
