package admin

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/backup"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
)

var (
	// ErrBadBackup means that a file is no backup, is cut short or damaged, or was
	// written by a later Lastword. The error says which.
	ErrBadBackup = backup.ErrBad // "the backup cannot be restored"

	// ErrHandlerExists means that the store already has the handler of a backup.
	ErrHandlerExists = state.ErrExists // "the store already has the handler"
)

// BackupInfo describes a backup.
type BackupInfo struct {
	Handler string

	// Taken is the moment that it shows, or that of its first shard, by the clock of the machine that took it.
	Taken time.Time

	// Rows is the number of rows in the file. A backup of a busy Redis has some rows twice.
	Rows int
}

// Backup writes all of a handler's state to w, as it was at one moment: marks, records, history,
// cases and decisions, results, tombstones, the outbox, and the messages that waited for a retry or that
// replicas were working on. Consumers go on meanwhile. The file is compressed, and is not encrypted.
//
// The file has all of a handler's shards, each as it was at a moment of its own.
//
// After an error, what has been written is of no use, and Restore refuses it.
func Backup(ctx context.Context, w io.Writer, store *dedupstore.Store, handler string) (BackupInfo, error) {
	shards, err := findShards(ctx, store, handler)
	if err != nil {
		return BackupInfo{}, err
	}
	file := backup.NewWriter(w, shards[0].Origin, time.Now().UTC())
	lastToken, err := backup.Walk(ctx, shards, backup.DroppingCredentials(file))
	if err != nil {
		return BackupInfo{}, err
	}
	summary, err := file.Finish(lastToken)
	return infoOf(summary, handler), err
}

func infoOf(s backup.Summary, name string) BackupInfo { return BackupInfo{name, s.Taken, s.Rows} }

// CheckBackup reads a whole backup, and returns [ErrBadBackup] unless it could be restored.
func CheckBackup(r io.ReadSeeker) (BackupInfo, error) {
	summary, name, err := check(r)
	return infoOf(summary, name), err
}

func check(r io.ReadSeeker) (_ backup.Summary, name string, _ error) {
	audit := new(backup.Audit)
	summary, err := backup.Read(r, format.Tables(), audit)
	if err == nil {
		err = audit.Finish()
	}
	if errors.Is(err, dedupstore.ErrVersion) {
		err = backup.Bad("%w", err)
	}
	return summary, cmp.Or(audit.Name, summary.Handler), err
}

// Restore puts a backup into a store of any kind, under the name that its handler had, which
// the store must not have. It checks the whole file before it writes anything. If the handler has since
// been renamed in that store, it keeps its new name, which the result has.
//
// Until it has finished, the handler's Run and Maintain wait, and Process fails. If it is
// interrupted they go on doing so, until Restore is called again, or [Reset].
//
// When the handler next runs, it first reads again what it had consumed since the backup
// was taken, as after [Recover].
func Restore(ctx context.Context, store *dedupstore.Store, r io.ReadSeeker) (BackupInfo, error) {
	driver, err := driverOf(store)
	if err != nil {
		return BackupInfo{}, err
	}
	checked, name, err := check(r)
	if err != nil {
		return BackupInfo{}, err
	}
	restoration, err := backup.BeginRestoration(ctx, driver, checked, name)
	if err != nil {
		return BackupInfo{}, err
	}
	written, err := backup.Read(r, format.Tables(), backup.DroppingCredentials(restoration))
	if err == nil && written != checked {
		err = backup.Bad("it has changed while it was being read")
	}
	if err == nil {
		err = restoration.Finish()
	}
	if err != nil {
		return BackupInfo{}, err
	}
	return infoOf(checked, restoration.Name()), nil
}
