// Package prelude declares what the manual's fragments take for granted.
package prelude

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	watermill "github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/amqpbus"
	"github.com/lastword/lastword/bus/bustest"
	"github.com/lastword/lastword/bus/kafkabus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/bus/watermillbus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/conflicts/web"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/pgstore"
	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/handlertest"
	"github.com/lastword/lastword/handler/health"
	"github.com/lastword/lastword/handler/otelhandler"
	"github.com/lastword/lastword/handler/preset"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/idempotency"
)

type (
	Contact struct{ Phone string }
	Order   struct{}
	Parcel  struct{ Status string }
	Payment struct{ Cents int64 }

	Account struct {
		proto.Message
		Owner, Phone string
		Seconds      int64
	}

	session struct {
		Email string
		Has   func(role string) bool
	}
)

var (
	ctx         context.Context
	t           *testing.T
	mux         *http.ServeMux
	js          jetstream.JetStream
	rdb, client *redis.Client
	pool        *pgxpool.Pool
	publisher   watermill.Publisher
	subscriber  watermill.Subscriber

	broker   *natsbus.Broker
	store    *dedupstore.Store
	config   handler.Config
	save     handler.Func[Contact]
	contacts *handler.Handler
	payments *handler.TxHandler[pgx.Tx]

	message, update, older bus.Message
	messages               []bus.Message
	data                   []byte

	accountOf     func(*http.Request) string
	authenticate  func(http.Handler) http.Handler
	createPayment http.Handler

	newStockHandler func(testing.TB, map[string]int) *handler.Handler
	sessions        struct{ Of func(*http.Request) session }
	crm             interface {
		Save(context.Context, string, Contact) error
		SaveAll(context.Context, []*handler.Message[Contact]) []error
		Delete(context.Context, string) error
	}
)

// Each import is used, whatever the fragment.
var _ = []any{
	admin.Migrate,
	amqp.Dial, amqpbus.New,
	bytes.NewReader, json.Unmarshal, errors.Is, fmt.Sprint, time.Now, errgroup.WithContext, proto.Unmarshal, conflicts.New, web.New,
	pgstore.New, redisstore.New, handlertest.New, health.Endpoint, otelhandler.New, preset.Stripe, replay.Run,
	idempotency.New, bustest.Run, membus.New, watermillbus.New, kafkabus.New, kgo.NewClient,
}
