package redisstore

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/lastword/lastword/internal/storage"
)

// exchangeCall is the command that runs exchange.lua for one batch. batch.lua says what each argument is.
// Calls are pooled, since a busy handler's have hundreds of kilobytes.
type exchangeCall struct {
	args         []any // the whole command; the first two are left for the script's name
	commitOfLock []int // for each lock that the script checks

	rows    rowRuns
	intents []byte
	batch   []byte

	claimed, committed []byte // names of locks
}

var callPool = sync.Pool{New: func() any { return new(exchangeCall) }}

// recycle may be called once the command has been answered.
func (c *exchangeCall) recycle() {
	const maxPooledBytes = 1 << 20
	if cap(c.intents)+cap(c.rows.buffer) <= maxPooledBytes {
		clear(c.args)
		c.rows.reset()
		callPool.Put(c)
	}
}

// The script takes these as they are.
var sessionLifeArg = strconv.FormatInt(storage.SessionLife.Milliseconds(), 10)

const notVouched = -1

// newExchangeCall leaves out the commits whose result is 0. vouching is nil, or has applied the batch.
func (d *driver) newExchangeCall(space *space, b *storage.Batch, commitResults []byte, vouching *delegation) *exchangeCall {
	c := callPool.Get().(*exchangeCall)
	var guardTable string
	if b.Guard.Table != nil {
		guardTable = b.Guard.Table.Name
	}
	c.rows.addCommits(space, b.Commits, commitResults)
	c.intents = appendIntents(c.intents[:0], b.Claims)

	lastDelegated := float64(notVouched)
	if vouching != nil {
		lastDelegated = float64(vouching.lastToken)
	}
	out := appendDouble(c.batch[:0], float64(b.Number))
	out = appendDouble(out, float64(b.Lease.Microseconds()))
	out = appendDouble(out, lastDelegated)
	out = appendField(out, commitResults)
	out = appendNested(out, func(out []byte) []byte { return c.appendGroups(out, b.Commits, commitResults, vouching) })
	out = appendField(out, c.rows.packed)
	c.batch = appendClaims(out, b.Claims)
	c.claimed = c.claimed[:0]
	for i := range b.Claims {
		c.claimed = appendNames(c.claimed, b.Claims[i].Locks)
	}

	c.args = append(c.args[:0], nil, nil, len(space.fixedKeys)+1)
	c.args = append(append(c.args, space.fixedKeys...), space.receipt(b.Session))
	c.args = append(c.args, &sessionLifeArg, guardTable, escapeKey(&b.Guard.Key), (*bytesArg)(&b.Guard.Value))
	if isKeptApart(c.intents) {
		c.args = append(c.args, &keptApart, (*bytesArg)(&c.batch))
	} else {
		c.args = append(c.args, (*bytesArg)(&c.intents), (*bytesArg)(&c.batch))
	}
	c.args = append(c.args, (*bytesArg)(&c.claimed), (*bytesArg)(&c.committed))
	c.args = append(append(c.args, c.rows.args...), d.pageSize)
	return c
}

// groupAction is what exchange.lua does with a group of locks.
type groupAction = byte

const (
	release groupAction = iota
	renew
	releaseDelegated
)

// appendGroups appends the commits' locks, renewals first, in runs that share a token.
// A batch's commits mostly come from a few earlier batches.
func (c *exchangeCall) appendGroups(out []byte, commits []storage.Commit, results []byte, vouching *delegation) []byte {
	order := make([]int, 0, len(commits))
	for i := range commits {
		if results[i] == 1 && len(commits[i].Locks) > 0 {
			order = append(order, i)
		}
	}
	compare := func(i, j int) int {
		a, b := &commits[i], &commits[j]
		switch {
		case a.Renew == b.Renew:
			return cmp.Compare(a.Token, b.Token)
		case a.Renew:
			return -1
		}
		return 1
	}
	slices.SortFunc(order, compare)

	c.commitOfLock, c.committed = c.commitOfLock[:0], c.committed[:0]
	for len(order) > 0 {
		size := 1
		for size < len(order) && compare(order[0], order[size]) == 0 {
			size++
		}
		out = c.appendGroup(out, commits, order[:size], vouching)
		order = order[size:]
	}
	return out
}

func (c *exchangeCall) appendGroup(out []byte, commits []storage.Commit, group []int, vouching *delegation) []byte {
	first := &commits[group[0]]
	action := release
	var states []lockState
	if first.Renew {
		action = renew
	} else if vouching != nil && vouching.grants[first.Token] != nil {
		action = releaseDelegated
		if g := vouching.grants[first.Token]; g.held > 0 {
			states = g.states
		}
	}
	before := len(c.commitOfLock)
	for _, i := range group {
		for range commits[i].Locks {
			c.commitOfLock = append(c.commitOfLock, i)
		}
	}

	out = appendToken(out, first.Token)
	out = append(out, action)
	out = binary.BigEndian.AppendUint32(out, uint32(len(c.commitOfLock)-before))
	out = binary.BigEndian.AppendUint32(out, uint32(len(c.committed)))
	for _, i := range group {
		c.committed = appendNames(c.committed, commits[i].Locks)
	}
	return appendField(out, states)
}

// appendClaims appends three fields: the claims' sizes, the tokens that they may inherit
// from, and the states of their locks.
func appendClaims(out []byte, claims []storage.Claim) []byte {
	appendEach := func(out []byte, appendOne func([]byte, *storage.Claim) []byte) []byte {
		return appendNested(out, func(out []byte) []byte {
			for i := range claims {
				out = appendOne(out, &claims[i])
			}
			return out
		})
	}
	anyInherits := slices.ContainsFunc(claims, func(c storage.Claim) bool { return c.Inherit != 0 })
	out = appendEach(out, func(out []byte, c *storage.Claim) []byte { return append(out, byte(len(c.Locks))) })
	if anyInherits {
		out = appendEach(out, func(out []byte, c *storage.Claim) []byte { return appendToken(out, c.Inherit) })
	} else {
		out = appendField(out, "")
	}
	return appendEach(out, appendClaimStates)
}

func appendNames(out []byte, names []string) []byte {
	for _, name := range names {
		out = appendField(out, name)
	}
	return out
}

// appendField appends a value after its length, which Lua's struct library reads as ">I4c0".
func appendField[T string | []byte](out []byte, value T) []byte {
	return append(binary.BigEndian.AppendUint32(out, uint32(len(value))), value...)
}

// appendNested is appendField for a value that appendValue writes in place.
func appendNested(out []byte, appendValue func([]byte) []byte) []byte {
	start := len(out)
	out = appendValue(append(out, 0, 0, 0, 0))
	binary.BigEndian.PutUint32(out[start:], uint32(len(out)-start-4))
	return out
}

func appendDouble(out []byte, value float64) []byte {
	return binary.BigEndian.AppendUint64(out, math.Float64bits(value))
}

// Tokens travel as doubles, which Lua reads exactly below 2^53.
func appendToken(out []byte, t storage.Token) []byte { return appendDouble(out, float64(t)) }

func readToken(s string) storage.Token {
	return storage.Token(math.Float64frombits(binary.BigEndian.Uint64([]byte(s[:8]))))
}

// bytesArg lets a slice be an argument by its pointer, which becomes an interface without allocating.
type bytesArg []byte

func (b *bytesArg) MarshalBinary() ([]byte, error) { return *b, nil }
