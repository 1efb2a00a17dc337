package redisstore

import (
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/internal/storage"
)

//go:embed exchange.lua
var exchangeSource string

var exchangeScript = redis.NewScript(exchangeSource)

var errReply = errors.New("unexpected reply from the exchange script")

func (d *driver) Exchange(ctx context.Context, b *storage.Batch) (reply *storage.Reply, err error) {
	held := make([]byte, len(b.Commits))
	for i := range held {
		held[i] = 1
	}
	err = d.do(func() error {
		for {
			call := newExchangeCall(d.keyspace(b.Namespace), b, held)
			answer, err := exchangeScript.Run(ctx, d.client, call.keys, call.args...).Slice()
			if err != nil {
				return err
			}
			switch element[string](answer, 0) {
			case "done":
				reply, err = call.reply(b, answer)
				return err
			case "lost":
				for _, lock := range element[[]any](answer, 1) {
					index, _ := lock.(int64)
					held[call.commitOfLock[index]] = 0
				}
			case "emptied":
				return storage.ErrEmptied
			case "superseded":
				return storage.ErrSuperseded
			default:
				return errReply
			}
		}
	})
	return reply, err
}

// element returns a member of a Redis reply, or zero if it is not a T.
func element[T string | int64 | []any](reply []any, index int) (value T) {
	if index < len(reply) {
		value, _ = reply[index].(T)
	}
	return value
}

// exchangeCall is the keys and arguments of exchange.lua for one batch.
type exchangeCall struct {
	keys         []string
	args         []any
	commitOfLock []int // for each lock that the script checks
	readOrder    []int // for each value that it returns, the index of the read
}

func newExchangeCall(space keyspace, b *storage.Batch, held []byte) *exchangeCall {
	guardTable := space.locks() // any key of the slot, if there is no guard
	if b.Guard.Table != nil {
		guardTable = space.rows(b.Guard.Table)
	}
	const headerArgs = 11
	c := &exchangeCall{
		keys: []string{space.locks(), space.notes(), space.receipt(b.Session), guardTable},
		args: make([]any, headerArgs, headerArgs+10*len(b.Commits)+3*len(b.Claims)+len(b.Reads)),
	}

	holders := c.addChecks(nil, b.Commits, held, true)
	renewals := len(c.commitOfLock)
	holders = c.addChecks(holders, b.Commits, held, false)
	claims := c.addClaims(b.Claims)
	writes := c.addCommands(writeCommands(space, b.Commits, held))
	var readCommands commandList
	readCommands, c.readOrder = readCommandsFor(space, b.Reads)
	reads := c.addCommands(readCommands)

	copy(c.args, []any{
		b.Number, b.Lease.Microseconds(), storage.SessionLife.Milliseconds(),
		b.Guard.Key, b.Guard.Value, held, holders, renewals, claims, writes, reads,
	})
	return c
}

// Arguments are pointers throughout, since those box without allocating.

func (c *exchangeCall) addChecks(holders []byte, commits []storage.Commit, held []byte, renew bool) []byte {
	for i := range commits {
		if commit := &commits[i]; held[i] == 1 && commit.Renew == renew {
			for j := range commit.Locks {
				holders = appendToken(holders, commit.Token)
				c.args, c.commitOfLock = append(c.args, &commit.Locks[j]), append(c.commitOfLock, i)
			}
		}
	}
	return holders
}

func (c *exchangeCall) addClaims(claims []storage.Claim) (shapes []byte) {
	for i := range claims {
		shapes = appendToken(append(shapes, byte(len(claims[i].Locks))), claims[i].Inherit)
		for j := range claims[i].Locks {
			c.args = append(c.args, &claims[i].Locks[j])
		}
	}
	for i := range claims {
		c.args = append(c.args, (*bytesArg)(&claims[i].Note))
	}
	return shapes
}

func (c *exchangeCall) addCommands(commands commandList) (shapes []byte) {
	const chunk = 2000 // even, so that pairs stay whole
	for _, command := range commands {
		c.keys = append(c.keys, command.key)
		for args := command.args; len(args) > 0; args = args[min(len(args), chunk):] {
			shapes = append(shapes, byte(command.name))
			shapes = binary.BigEndian.AppendUint16(shapes, uint16(len(c.keys)))
			shapes = binary.BigEndian.AppendUint16(shapes, uint16(min(len(args), chunk)))
		}
		c.args = append(c.args, command.args...)
	}
	return shapes
}

type bytesArg []byte

func (b *bytesArg) MarshalBinary() ([]byte, error) { return *b, nil }

// Tokens travel as doubles, which Lua reads exactly below 2^53.
func appendToken(b []byte, t storage.Token) []byte {
	return binary.BigEndian.AppendUint64(b, math.Float64bits(float64(t)))
}

func readDouble(s string) float64 {
	return math.Float64frombits(binary.BigEndian.Uint64([]byte(s[:8])))
}

func (c *exchangeCall) reply(b *storage.Batch, answer []any) (*storage.Reply, error) {
	const receiptHeader = 16
	saved := element[string](answer, 1)
	if len(saved) != receiptHeader+len(b.Commits)+len(b.Claims) {
		return nil, fmt.Errorf("%w: the receipt is not this batch's", errReply)
	}
	receipt := storage.Receipt{Token: storage.Token(readDouble(saved[8:])), Results: []byte(saved[receiptHeader:])}
	reply := receipt.Reply(len(b.Commits))

	for _, entry := range element[[]any](answer, 2) {
		abandoned, _ := entry.([]any)
		reply.Grants[element[int64](abandoned, 0)] = storage.Grant{
			Status: storage.Abandoned,
			Holder: storage.Token(element[int64](abandoned, 1)),
			Note:   []byte(element[string](abandoned, 2)),
		}
	}

	reply.Values = make([][]byte, len(b.Reads))
	order := c.readOrder
	for _, entry := range element[[]any](answer, 3) {
		values, _ := entry.([]any)
		for i := range values {
			reply.Values[order[i]] = rowValue(b.Reads[order[i]].Table, element[string](values, i))
		}
		order = order[len(values):]
	}
	if len(order) > 0 {
		return nil, fmt.Errorf("%w: rows are missing", errReply)
	}
	return reply, nil
}
