package redisstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/internal/storage"
)

var (
	exchangeSource = withLibraries(lua("exchange"),
		earlyLibraries, lua("batch"), inBlock(lua("fastpath")), lua("replicas"), lateLibraries)
	exchangeHash = redis.NewScript(exchangeSource).Hash()
)

var errReply = errors.New("unexpected reply from the exchange script")

// The members of the script's answer.
const (
	answerOutcome = 0

	answerLostLocks = 1 // if the outcome is "lost"

	answerReceipt   = 1 // and the rest, if it is "done"
	answerReplicas  = 2
	answerDelegated = 3
	answerPrevious  = 4 // the receipt that this one replaces; a repeat has none
	answerAbandoned = 5
)

func (d *driver) Exchange(ctx context.Context, b *storage.Batch) (reply *storage.Reply, err error) {
	err = d.do(func() error {
		reply, err = d.exchange(ctx, d.space(b.Namespace), b)
		return err
	})
	return reply, err
}

func (d *driver) exchange(ctx context.Context, space *space, b *storage.Batch) (*storage.Reply, error) {
	if b.PurgeIntents {
		if err := d.run(ctx, purgeIntentsScript, space.keyspace).Err(); err != nil {
			return nil, err
		}
	}
	commitResults := bytes.Repeat([]byte{1}, len(b.Commits))
	vouching := space.delegation.begin(b)
	for {
		call := d.newExchangeCall(space, b, commitResults, vouching)
		answer, reads, err := d.send(ctx, space, call, b.Reads)
		if err != nil {
			return nil, d.explain(ctx, space.keyspace, err)
		}
		switch element[string](answer, answerOutcome) {
		case "done":
			call.recycle()
			reply, err := decodeReceipt(b, element[string](answer, answerReceipt))
			if err != nil {
				return nil, err
			}
			reply.Previous = receiptToken(element[string](answer, answerPrevious))
			if vouching != nil {
				space.delegation.finish(vouching, b, reply.Token, element[int64](answer, answerDelegated) == 1)
			}
			if reply.Values, err = d.finishReads(ctx, reads, b.Guard); err != nil {
				return nil, err
			}
			if err := d.loadIntents(ctx, space.keyspace, b, element[[]any](answer, answerAbandoned), reply); err != nil {
				return nil, err
			}
			return reply, d.confirm(ctx, space, b, int(element[int64](answer, answerReplicas)))
		case "lost":
			for _, lock := range element[[]any](answer, answerLostLocks) {
				index, _ := lock.(int64)
				commitResults[call.commitOfLock[index]] = 0
			}
			vouching = nil // it has applied the commits that are now left out
		case "emptied":
			return nil, storage.ErrEmptied
		case "superseded":
			return nil, storage.ErrSuperseded
		default:
			return nil, errReply
		}
	}
}

// send runs the script and the reads as one transaction, which spares Lua from
// copying the rows in and out.
func (d *driver) send(
	ctx context.Context, space *space, call *exchangeCall, refs []storage.Ref,
) (answer []any, queued *reads, err error) {
	attempt := func(command string, script *string) error {
		call.args[0] = command
		call.args[1] = script
		tx := d.client.TxPipeline()
		run := redis.NewCmd(ctx, call.args...)
		run.SetFirstKeyPos(3)
		if isKeptApart(call.intents) {
			tx.Set(ctx, space.staged(), call.intents, 0)
		}
		_ = tx.Process(ctx, run) // only queues it
		if isKeptApart(call.intents) {
			tx.Unlink(ctx, space.staged()) // in case the script has not taken them
		}
		queued = queueReads(ctx, tx, space, refs)
		if _, err := tx.Exec(ctx); err != nil {
			return err
		}
		answer, err = run.Slice()
		return err
	}
	err = attempt("evalsha", &exchangeHash)
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		err = attempt("eval", &exchangeSource)
	}
	return answer, queued, err
}

// explain finds the cause of a batch that the server has refused.
func (d *driver) explain(ctx context.Context, space keyspace, err error) error {
	if redis.HasErrorPrefix(err, "EXECABORT") {
		// go-redis drops the reason, such as OOM or READONLY, so ask for it again.
		err = cmp.Or(d.client.Eval(ctx, "#!lua\nreturn 0", []string{space.locks()}).Err(), err)
	}
	if _, isReply := errors.AsType[redis.Error](err); !isReply {
		return err
	}
	// The script stops at the first command that it may not run, and this names them all.
	if denied := checkPermissions(ctx, d.client, space); isRefusal(denied) {
		return denied
	}
	return err
}

// element returns a member of a Redis reply, or zero if it is not a T.
func element[T string | int64 | []any](reply []any, index int) (value T) {
	if index < len(reply) {
		value, _ = reply[index].(T)
	}
	return value
}

// These are places in RECEIPT of batch.lua.
const tokenAt, resultsAt = 8, 16

// receiptToken returns zero if there is no receipt.
func receiptToken(saved string) storage.Token {
	if len(saved) < resultsAt {
		return 0
	}
	return readToken(saved[tokenAt:])
}

func decodeReceipt(b *storage.Batch, saved string) (*storage.Reply, error) {
	if len(saved) != resultsAt+len(b.Commits)+len(b.Claims) {
		return nil, fmt.Errorf("%w: the receipt is not this batch's", errReply)
	}
	receipt := storage.Receipt{Token: receiptToken(saved), Results: []byte(saved[resultsAt:])}
	return receipt.Reply(len(b.Commits)), nil
}
