package main

import (
	"context"
	"maps"
	"slices"
)

type storeKind int

const (
	inRedis storeKind = iota
	inRedisCluster
	inPostgres
	inSQLite
)

type brokerKind int

const (
	onNATS brokerKind = iota
	onKafka
	onRabbitMQ
)

// consumeFunc consumes a trial's stream until its context ends.
type consumeFunc func(context.Context, *consumer) error

// contestant is one way to consume a stream.
type contestant struct {
	title        string
	broker       brokerKind
	store        storeKind
	consume      consumeFunc
	commit       string // in place of consume, the earlier commit whose contestant "lastword" is run
	keepsRepeats bool
}

// Contestants that are compared have as many connections to PostgreSQL.
const (
	connectionsAlone   = 16 // with a transaction a message
	connectionsBatched = 4
)

var contestants = map[string]contestant{
	"raw":             {title: "Acknowledging only: the limit", consume: acknowledgeOnly, keepsRepeats: true},
	"watermill":       {title: "Watermill's Deduplicator", consume: watermillOnNATS},
	"scripts_batched": {title: "Two scripts a batch", consume: twoScripts},
	"lastword":        {title: "Lastword", consume: lastwordOnRedis},

	"unsplit": {title: "Lastword at " + unsplitCommit[:7], commit: unsplitCommit},

	"cluster":        {title: "One shard", store: inRedisCluster, consume: lastwordOnCluster(1)},
	"cluster_shards": {title: "Three shards", store: inRedisCluster, consume: lastwordOnCluster(3)},

	"kafka_watermill":    {title: "Watermill's Deduplicator", broker: onKafka, consume: watermillOnKafka},
	"kafka_lastword":     {title: "Lastword", broker: onKafka, consume: lastwordOnRedis},
	"rabbitmq_watermill": {title: "Watermill's Deduplicator", broker: onRabbitMQ, consume: watermillOnRabbitMQ},
	"rabbitmq_lastword":  {title: "Lastword", broker: onRabbitMQ, consume: lastwordOnRedis},

	"hot_released": {title: "Lastword at " + releasedCommit[:7], commit: releasedCommit},
	"hot":          {title: "Lastword", consume: lastwordOnRedis},
	"hot_coalesce": {title: "Lastword with Coalesce", consume: lastwordCoalescing},

	"postgres": {
		title: "By hand, a transaction a message", store: inPostgres,
		consume: postgresByHand(connectionsAlone, 1, oneByOne),
	},
	"postgres_pipelined": {
		title: "By hand, batched and pipelined", store: inPostgres,
		consume: postgresByHand(connectionsBatched, 256, pipelined),
	},
	"lastword_postgres": {
		title: "Lastword", store: inPostgres,
		consume: lastwordOnPostgres(connectionsAlone, 0),
	},
	"lastword_postgres_batch": {
		title: "Lastword with Batch", store: inPostgres,
		consume: lastwordOnPostgres(connectionsBatched, 1000),
	},
	"lastword_postgres_bulk": {
		title: "Lastword, a bulk handler", store: inPostgres,
		consume: lastwordBulkOnPostgres(connectionsBatched, 1000),
	},

	"sqlite":                {title: "By hand, a transaction a message", store: inSQLite, consume: sqliteByHand(1)},
	"sqlite_batched":        {title: "By hand, batched", store: inSQLite, consume: sqliteByHand(1000)},
	"lastword_sqlite_batch": {title: "Lastword with Batch", store: inSQLite, consume: lastwordOnSQLite(1000)},
}

func contestantNames() []string { return slices.Sorted(maps.Keys(contestants)) }
