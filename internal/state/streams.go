package state

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// AddStreams records that a program runs the handler on some streams.
func (ns *Namespace) AddStreams(ctx context.Context, program string, names []string) error {
	withThem := func(value []byte) []byte {
		streams, err := format.DecodeStreams(value)
		if err != nil { // it is written afresh
			streams.Names = nil
		}
		streams.Program = program
		streams.Names = slices.Compact(slices.Sorted(slices.Values(slices.Concat(streams.Names, names))))
		return streams.Encode()
	}
	row, err := ns.Rows.Get(ctx, format.StreamsRef)
	if err != nil || bytes.Equal(row.Value, withThem(row.Value)) {
		return err
	}
	// Two replicas that write at once may lose one's stream, which that adds again at its next start.
	return ns.Rows.Write(ctx, storage.Set(format.StreamsRef, withThem(row.Value)))
}

// Streams returns what has been recorded in any of the shards, and the replicas that those list.
func (s Shards) Streams(ctx context.Context) (all format.Streams, replicas []format.Replica, _ error) {
	for _, ns := range s {
		values, err := ns.Driver.Get(ctx, ns.Location, []storage.Ref{format.StreamsRef, format.ReplicasRef})
		if err != nil {
			return all, nil, err
		}
		if streams, err := format.DecodeStreams(values[0]); err == nil && len(streams.Names) > 0 {
			all.Names = append(all.Names, streams.Names...)
			all.Program = streams.Program
		}
		if listed, err := format.DecodeReplicas(values[1]); err == nil {
			replicas = append(replicas, listed...)
		}
	}
	for _, r := range replicas { // format 1 recorded only its consumers, which were all of JetStream
		if stream, _, isConsumer := strings.Cut(r.Queue, "."); isConsumer && !strings.Contains(r.Queue, "/") {
			all.Names = append(all.Names, stream)
		}
	}
	return all, replicas, nil
}
