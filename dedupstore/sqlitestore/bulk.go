package sqlitestore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// bulk implements storage.Bulk. It finds others' batches by their receipts, which every release stores.
// Those expire, so it keeps a receipt of its own that is no younger: while that is there, so are theirs.
type bulk struct {
	driver  *driver
	session string        // of its own receipt, which is in no namespace
	token   storage.Token // as it last saw the store
}

// BeginBulk implements storage.BulkWriter. A commit rewrites each page of the index that it
// adds a key to. With random keys that is a page for every row, unless the commit is very large.
func (d *driver) BeginBulk(ctx context.Context) (storage.Bulk, error) {
	b := &bulk{driver: d, session: rand.Text()}
	if err := d.write(ctx, func(w *writer) error { return b.saveReceipts(w, nil) }); err != nil {
		return nil, err
	}
	// The log keeps its size between short commits, since overwriting a file costs less than growing it again.
	return b, wrap(d.writer.pragma(ctx, "journal_size_limit(-1)"))
}

func (b *bulk) Close(ctx context.Context) {
	_ = b.driver.writer.pragma(ctx, limitLog) // without it, the log only stays larger
	b.emptyLog(ctx)
}

// emptyLog ignores errors. If another connection is using the log, a commit after Close cuts it back.
func (b *bulk) emptyLog(ctx context.Context) {
	_ = b.driver.writer.pragma(ctx, "wal_checkpoint(TRUNCATE)")
}

// saveReceipts stores its own, and one in each guarded namespace, by which another bulk finds that it has written there.
func (b *bulk) saveReceipts(w *writer, guards map[string]storage.Row) (err error) {
	s := &serial{w: w, now: time.Now()}
	if b.token, err = s.NextToken(storage.Token(s.now.UnixMicro())); err != nil {
		return err
	}
	receipt := storage.Receipt{Number: 1, Token: b.token}
	for namespace := range guards {
		if err := (&serial{w, namespace, s.now}).SaveReceipt(b.session, receipt); err != nil {
			return err
		}
	}
	return s.SaveReceipt(b.session, receipt)
}

var errLocked = fmt.Errorf("%w: it holds a lock", storage.ErrContended)

// Write waits a little for locks that are held, since an idle consumer holds one during each heartbeat.
func (b *bulk) Write(
	ctx context.Context, guards map[string]storage.Row, writes iter.Seq2[storage.BulkWrite, error], isLong bool,
) (shared bool, err error) {
	const maxTries, pause = 10, 25 * time.Millisecond
	for range maxTries {
		shared, err = b.tryWrite(ctx, guards, writes, isLong)
		if !errors.Is(err, errLocked) {
			break
		}
		time.Sleep(pause)
	}
	if isLong {
		// By the next commit the system may have dropped the log from its cache, and would read each page to overwrite it.
		b.emptyLog(ctx)
	}
	return shared, err
}

func (b *bulk) tryWrite(
	ctx context.Context, guards map[string]storage.Row, writes iter.Seq2[storage.BulkWrite, error], isLong bool,
) (shared bool, err error) {
	err = b.driver.write(ctx, func(w *writer) error {
		for namespace, guard := range guards {
			if err := b.checkUntouched(&serial{w, namespace, time.Now()}, guard); err != nil {
				return err
			}
		}
		const isShared = `SELECT EXISTS (SELECT 1 FROM lastword_sessions WHERE token > ?) OR EXISTS (
			SELECT 1 FROM sqlite_schema WHERE tbl_name NOT GLOB 'lastword_*' AND tbl_name NOT GLOB 'sqlite_*')`
		if err := queryRow(w, isShared, []any{b.token}, &shared); err != nil {
			return err
		}
		if shared && isLong {
			return storage.ErrContended
		}
		if err := writeInChunks(w, writes); err != nil {
			return err
		}
		return b.saveReceipts(w, guards)
	})
	return shared, err
}

// checkUntouched also takes away the locks whose lease has ended, so that their holders cannot commit.
func (b *bulk) checkUntouched(s *serial, guard storage.Row) error {
	const deleteEnded = `DELETE FROM lastword_locks WHERE handler = ? AND expires <= ? AND coalesce(length(note), 0) = 0`
	if _, err := s.w.exec(deleteEnded, s.namespace, s.now.UnixMicro()); err != nil {
		return err
	}
	const query = `SELECT EXISTS (SELECT 1 FROM lastword_locks WHERE handler = ?1),
		EXISTS (SELECT 1 FROM lastword_sessions WHERE handler = ?1 AND token > ?2 AND session NOT GLOB '*' || ?4)
		OR NOT EXISTS (SELECT 1 FROM lastword_sessions WHERE handler = '' AND session = ?3)`
	var locked, touched bool
	if err := queryRow(s.w, query, []any{s.namespace, b.token, b.session, idleSuffix}, &locked, &touched); err != nil {
		return err
	}
	if guard.Table != nil && !touched {
		values, err := s.Rows([]storage.Ref{guard.Ref})
		if err != nil {
			return err
		}
		touched = !guard.Accepts(values[0])
	}
	switch {
	case touched:
		return storage.ErrContended
	case locked:
		return errLocked
	}
	return nil
}

func writeInChunks(w *writer, writes iter.Seq2[storage.BulkWrite, error]) error {
	const maxRows, maxBytes = 128, 1 << 20
	s := &serial{w: w}
	var chunk []storage.Write
	size := 0
	for write, err := range writes {
		if err != nil {
			return err
		}
		if write.Namespace != s.namespace || len(chunk) == maxRows || size > maxBytes {
			if err := s.Write(chunk); err != nil {
				return err
			}
			s.namespace = write.Namespace
			chunk = chunk[:0]
			size = 0
		}
		chunk = append(chunk, write.Write)
		size += len(write.Value)
	}
	return s.Write(chunk)
}
