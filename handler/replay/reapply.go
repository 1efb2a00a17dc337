package replay

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
)

// ReapplyOptions choose the records for [Reapply]: All, or those that
// match each of Keys, Sources and the time of their last run, as far as those are set.
type ReapplyOptions struct {
	All  bool
	Keys []string // up to 100,000

	// Sources choose the records in which a message from one of them stands, for the whole record or for any field.
	Sources []string

	// AppliedSince is included and AppliedUntil is not, and either may be zero. They are
	// compared, to the millisecond, with when the handler last ran on the record, or
	// on any one of its groups of fields. That is by its consumer's clock.
	AppliedSince, AppliedUntil time.Time

	// Emit publishes what the runs emit, as revisions of what each record last emitted, so that a next
	// handler ends right too. It is not the default, since a consumer that is not Lastword may act twice.
	Emit bool

	// DryRun only counts the records. It stores nothing, and needs no running consumer.
	DryRun bool

	// Rate is the most records a second, across all replicas. The default is no limit.
	Rate float64

	// By names who asks, for the log and for any case.
	By string

	// Progress is called once the request is stored, and then a few times a second.
	// It counts the records that have been looked at.
	Progress func(Progress)
}

// ReapplyResult says how far [Reapply] has come.
type ReapplyResult struct {
	// Done is how many records the handler has been given again, or in a dry run would be.
	Done int

	// Failed is how many it returned an error for. Each has an uncertain case, through
	// which it goes on being retried, and which opens if its attempts are used up.
	Failed int

	// Emitters is how many of the records have emitted messages before. Without Emit, those stay as they were.
	Emitters int

	// Sample has the first ten keys that a dry run has chosen.
	Sample []string

	// Unknown lists the keys that no record has.
	Unknown []string

	// Resumed says that the same request was already under way.
	Resumed bool
}

// ErrReapplyCancelled means that [CancelReapply] has been called.
var ErrReapplyCancelled = errors.New("the request to reapply has been cancelled")

// Reapply gives a handler what stands in some of its records again, with new
// idempotency keys: to mend what a bug wrote, or to rebuild a projection. Deleted
// records are given as deletes. What the runs emit is published only with [ReapplyOptions.Emit].
//
// The request is stored, and the handler's consumers carry it out from their Run
// or Maintain, between live messages. Reapply waits for that. If ctx ends first, the
// work goes on, through restarts too, and the same call takes up the wait.
func Reapply(
	ctx context.Context, store *dedupstore.Store, handler string, options ReapplyOptions,
) (result ReapplyResult, err error) {
	if err := options.check(); err != nil {
		return result, err
	}
	ns, err := findRecords(ctx, store, handler)
	if err != nil {
		return result, err
	}
	if ns.Schema.NoCode {
		return result, fmt.Errorf("handler %s has no code to run: its records are all there is of it", handler)
	}
	if err := checkDataCanBeHad(ctx, ns); err != nil {
		return result, err
	}
	shards, err := ns.Shards(ctx)
	if err != nil {
		return result, err
	}

	requests := options.requests(shards)
	total := 0
	for _, r := range requests {
		count, err := r.shard.CountCandidates(ctx, r.ReapplyRequest)
		if err != nil {
			return result, err
		}
		unknown, err := r.shard.UnknownKeys(ctx, r.Keys)
		if err != nil {
			return result, err
		}
		total += count
		result.Unknown = append(result.Unknown, unknown...)
	}
	slices.Sort(result.Unknown)
	report := func(seen int) {
		if options.Progress != nil {
			options.Progress(Progress{Done: min(seen, total), Total: total})
		}
	}

	if options.DryRun {
		err = result.preview(ctx, requests, report)
		return result, err
	}
	if result.Resumed, err = storeRequests(ctx, requests); err != nil {
		return result, err
	}
	err = result.follow(ctx, requests, report)
	return result, err
}

// checkDataCanBeHad refuses a request that would only turn each record into a case.
func checkDataCanBeHad(ctx context.Context, ns *state.Namespace) error {
	policy, err := ns.Policy(ctx)
	if err == nil && policy.DigestOnly && !policy.HasCurrent {
		return fmt.Errorf("handler %s keeps only digests of its records (Config.DigestOnly), so it has nothing to reapply; "+
			"give it a Config.Current that returns their data, or have the sources send them anew", ns.Name)
	}
	return err
}

// shardRequest is one shard's part of a request to reapply.
type shardRequest struct {
	*format.ReapplyRequest
	shard *state.Namespace
}

// requests returns one for each shard that may have any of the records. They share the rate.
func (o *ReapplyOptions) requests(shards state.Shards) (requests []shardRequest) {
	keysIn := map[*state.Namespace][]string{}
	for _, key := range slices.Compact(slices.Sorted(slices.Values(o.Keys))) {
		shard := shards.Of(key, "")
		keysIn[shard] = append(keysIn[shard], key)
	}
	for _, shard := range shards {
		if len(o.Keys) > 0 && len(keysIn[shard]) == 0 {
			continue
		}
		requests = append(requests, shardRequest{shard: shard, ReapplyRequest: &format.ReapplyRequest{
			Keys:    keysIn[shard],
			From:    o.AppliedSince,
			To:      o.AppliedUntil,
			Sources: slices.Compact(slices.Sorted(slices.Values(o.Sources))),
			Emit:    o.Emit,
			By:      cmp.Or(o.By, "a program"),
		}})
	}
	for _, r := range requests {
		r.Rate = o.Rate / float64(len(requests))
	}
	return requests
}

// storeRequests gives all the requests one occasion. If any shard still has the same
// request, that is its occasion, so that the shards which have finished do not start again.
func storeRequests(ctx context.Context, requests []shardRequest) (resumed bool, _ error) {
	occasion := rand.Text()
	for _, r := range requests {
		earlier, err := r.shard.StoredReapply(ctx, r.ReapplyRequest)
		if err != nil {
			return false, err
		}
		if earlier != nil {
			occasion, resumed = earlier.Occasion, true
			break
		}
	}
	for _, r := range requests {
		r.Occasion = occasion
		if err := r.shard.RequestReapply(ctx, r.ReapplyRequest); err != nil {
			return resumed, err
		}
	}
	return resumed, nil
}

// follow waits for stored requests, and keeps the result's counts up to date.
func (result *ReapplyResult) follow(ctx context.Context, requests []shardRequest, report func(seen int)) error {
	for {
		sum := format.ReapplyProgress{Finished: true}
		isCancelled := false
		for _, r := range requests {
			progress, isRequested, err := r.shard.ReapplyProgress(ctx, r.ReapplyRequest)
			if err != nil {
				return err
			}
			sum.Seen += progress.Seen
			sum.Reapplied += progress.Reapplied
			sum.Failed += progress.Failed
			sum.Emitters += progress.Emitters
			sum.Finished = sum.Finished && progress.Finished
			isCancelled = isCancelled || (!isRequested && !progress.Finished)
		}
		result.Done = sum.Reapplied
		result.Failed = sum.Failed
		result.Emitters = sum.Emitters
		report(sum.Seen)
		switch {
		case sum.Finished:
			return nil
		case isCancelled:
			return ErrReapplyCancelled
		}
		if err := wait(ctx, progressEvery); err != nil {
			return err
		}
	}
}

// preview counts the records that requests would choose.
func (result *ReapplyResult) preview(ctx context.Context, requests []shardRequest, report func(seen int)) error {
	const sampleSize = 10
	var progress format.ReapplyProgress
	for _, r := range requests {
		progress.After = ""
		progress.Finished = false
		for !progress.Finished {
			entries, err := r.shard.NextToReapply(ctx, r.ReapplyRequest, &progress, math.MaxInt)
			if err != nil {
				return err
			}
			for i := range entries {
				result.Sample = append(result.Sample, entries[i].Key)
			}
			slices.Sort(result.Sample)
			result.Sample = result.Sample[:min(len(result.Sample), sampleSize)]
			result.Done += len(entries)
			result.Emitters = progress.Emitters
			report(progress.Seen)
		}
	}
	return nil
}

func (o *ReapplyOptions) check() error {
	const (
		maxKeys      = 100_000
		maxNameBytes = 200
	)
	chosen := len(o.Keys) > 0 || len(o.Sources) > 0 || !o.AppliedSince.IsZero() || !o.AppliedUntil.IsZero()
	switch {
	case o.All == chosen:
		return errors.New("choose the records to reapply by key, by source or by when they were applied, or else all of them")
	case !o.AppliedUntil.IsZero() && !o.AppliedUntil.After(o.AppliedSince):
		return errors.New("the time within which records were applied ends before it starts")
	case len(o.Keys) > maxKeys:
		return fmt.Errorf("there are %d keys, over the limit of %d at a time", len(o.Keys), maxKeys)
	case len(o.By) > maxNameBytes:
		return fmt.Errorf("the name is %d bytes, over the limit of %d", len(o.By), maxNameBytes)
	}
	return cmp.Or(checkRate(o.Rate), checkTime(o.AppliedSince), checkTime(o.AppliedUntil))
}

func checkTime(t time.Time) error { return bus.Message{Time: t}.CheckLimits() }

// CancelReapply stops all of a handler's requests to reapply, after the records
// that are running, and returns how many there were.
func CancelReapply(ctx context.Context, store *dedupstore.Store, handler string) (int, error) {
	ns, err := findRecords(ctx, store, handler)
	if err != nil {
		return 0, err
	}
	shards, err := ns.Shards(ctx)
	if err != nil {
		return 0, err
	}
	occasions := map[string]bool{}
	for _, shard := range shards {
		requests, err := shard.ReapplyRequests(ctx)
		if err != nil {
			return len(occasions), err
		}
		for _, request := range requests {
			occasions[request.Occasion] = true
			if err := shard.CancelReapply(ctx, request); err != nil {
				return len(occasions), err
			}
		}
	}
	return len(occasions), nil
}
