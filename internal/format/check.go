package format

import (
	"fmt"
	"strings"

	"github.com/lastword/lastword/internal/storage"
)

// Check decodes a row of any table, and returns an error if this Lastword cannot read it.
func Check(row storage.Row) (err error) {
	value := row.Value
	switch row.Table {
	case metaTable:
		err = checkMeta(row)
	case MarksTable:
		_, err = DecodeIDRow(value)
	case RecordsTable:
		_, err = DecodeRecord(value)
	case dataTable, ResultsTable:
		if _, isRetry := MarkKeyOfRetry(row.Ref); isRetry {
			_, err = DecodeRetrying(value)
		} else {
			_, err = DecodeData(value)
		}
	case CasesTable:
		_, err = DecodeCase(row.Key, value)
	case AnnouncementsTable:
		_, err = DecodeAnnouncement(value)
	case EmittedTable:
		_, err = DecodeUnsent(row)
	case ActivityTable:
		_, err = DecodeCounts(value)
	case HistoryTable:
		_, err = DecodeHistoryEntry(value)
	case ChangesTable:
		_, err = DecodeChanges(value)
	case WaitingTable:
		err = checkWaiting(row)
	case cursorsTable:
		_, err = DecodeReplayCursor(value)
	case reapplyTable:
		if strings.HasPrefix(row.Key, requestPrefix) {
			_, err = DecodeReapplyRequest(value)
		} else {
			_, err = DecodeReapplyProgress(value)
		}
	case SnapshotsTable:
		_, err = DecodeSnapshot(value)
	case HoldersTable:
		_, err = DecodeHolder(value)
	case tombstonesTable:
		_, err = DecodeTombstone(value)
	default:
		err = checkEmpty("an entry of an index", value)
	}
	return err
}

func checkMeta(row storage.Row) (err error) {
	if strings.HasPrefix(row.Key, checkpointKeyPrefix) {
		_, err = decodeCheckpoint(row.Value)
		return err
	}
	if isKeysListedRef(row.Ref) {
		return checkEmpty("the note that cases are listed by key", row.Value)
	}
	switch row.Ref {
	case LossRef:
		_, err = decodeLoss(row.Value)
	case IdentityRef, IdentityCopyRef:
		_, err = DecodeIdentity(row.Value)
	case MigrationRef:
		_, err = DecodeMigrationProgress(row.Value)
	case PolicyRef:
		_, err = DecodePolicy(row.Value, &Schema{})
	case SweptRef:
		_, err = DecodeSweptBefore(row.Value)
	case RecordSweepRef:
		_, err = DecodeRecordSweep(row.Value)
	case OldErrorsErasedRef:
		err = checkEmpty("the note that old errors have been erased", row.Value)
	case LastForwardedRef:
		err = checkLastForwarded(row.Value)
	case SizesRef:
		_, err = DecodeSizes(row.Value)
	case MovedMarksRef:
		_, err = DecodeMovedMarks(row.Value)
	case FormerShardsRef:
		_, err = decodeFormerShards(row.Value)
	case NameRef:
		_, err = DecodeName(row.Value)
	case StreamsRef:
		_, err = DecodeStreams(row.Value)
	case ReplicasRef:
		_, err = DecodeReplicas(row.Value)
	default:
		err = fmt.Errorf("%w: this Lastword does not know it", storage.ErrVersion)
	}
	return err
}

func checkEmpty(what string, value []byte) error {
	d := newDecoder(what, value)
	return d.finish()
}
