package state

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

const (
	// SizeSampleEvery is how often it is worth calling SampleSize.
	SizeSampleEvery = time.Hour

	// Growth is measured over a whole day if possible, since traffic follows the time of day.
	growthPeriod    = 24 * time.Hour
	minGrowthPeriod = 10 * time.Minute
)

// Usage is the space that a handler takes up in its store.
type Usage struct {
	Bytes int64 // zero if the store does not say

	// BytesPerDay is how fast that has changed during the last Period. Both are zero without an earlier sample.
	BytesPerDay int64
	Period      time.Duration
}

// UsageOf adds up some shards. What is unknown of one is unknown of them all.
func UsageOf(ctx context.Context, shards []*Namespace, now time.Time) (sum Usage, _ error) {
	for i, ns := range shards {
		usage, err := ns.usage(ctx, now)
		if err != nil || usage.Bytes == 0 {
			return Usage{}, InShard(ns.Shard, ns.Schema.ShardCount(), err)
		}
		sum.Bytes += usage.Bytes
		sum.BytesPerDay += usage.BytesPerDay
		if i == 0 || usage.Period < sum.Period {
			sum.Period = usage.Period
		}
	}
	if sum.Period == 0 {
		sum.BytesPerDay = 0
	}
	return sum, nil
}

// usage measures the namespace, and compares it with the samples that SampleSize has stored.
func (ns *Namespace) usage(ctx context.Context, now time.Time) (Usage, error) {
	samples, err := ns.sizeSamples(ctx, now)
	if err != nil {
		return Usage{}, err
	}
	usage := Usage{Bytes: ns.size(ctx)}
	if usage.Bytes > 0 && len(samples) > 0 && now.Sub(samples[0].At) >= minGrowthPeriod {
		usage.Period = now.Sub(samples[0].At)
		usage.BytesPerDay = int64(float64(usage.Bytes-samples[0].Bytes) * float64(24*time.Hour) / float64(usage.Period))
	}
	return usage, nil
}

// SampleSize stores the namespace's size, unless that has been done lately.
// It takes no lock: if replicas do it at once, any one of their samples will do.
func (ns *Namespace) SampleSize(ctx context.Context, now time.Time) error {
	samples, err := ns.sizeSamples(ctx, now)
	if err != nil || (len(samples) > 0 && now.Sub(samples[len(samples)-1].At) < SizeSampleEvery/2) {
		return err
	}
	bytes := ns.size(ctx)
	if bytes == 0 {
		return nil
	}
	samples = append(samples, format.SizeSample{At: now, Bytes: bytes})
	return ns.Rows.Write(ctx, storage.Set(format.SizesRef, format.EncodeSizes(samples)))
}

// size returns zero if the store does not answer. A Redis user may not be allowed to ask, and nothing depends on it.
func (ns *Namespace) size(ctx context.Context) int64 {
	bytes, err := ns.Driver.Size(ctx, ns.Location, format.Tables())
	if err != nil {
		return 0
	}
	return bytes
}

// sizeSamples returns the latest stored sample that is a growthPeriod old, if any, and those after it.
func (ns *Namespace) sizeSamples(ctx context.Context, now time.Time) ([]format.SizeSample, error) {
	row, err := ns.Rows.Get(ctx, format.SizesRef)
	if err != nil {
		return nil, err
	}
	samples, err := format.DecodeSizes(row.Value)
	if format.IsDamage(err) {
		return nil, nil // the samples start again
	}
	if err != nil {
		return nil, err
	}
	samples = slices.DeleteFunc(samples, func(s format.SizeSample) bool {
		return s.At.After(now.Add(SizeSampleEvery)) // by a fast clock, which would hold up all later ones
	})
	for len(samples) > 1 && now.Sub(samples[1].At) >= growthPeriod {
		samples = samples[1:]
	}
	return samples, nil
}
