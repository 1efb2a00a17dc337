package natsbus_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func fromFirst(js jetstream.JetStream) bus.Source {
	return natsbus.New(js).Source(natsbus.Consumer{Subjects: updates, Start: natsbus.FromFirst()})
}

// start subscribes as handler h and leaves again. It gives up on a start that keeps retrying.
func start(t *testing.T, source bus.Source) error {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	subscription, err := source.Subscribe(ctx, bus.Subscriber{Handler: "h", Log: testenv.Quiet})
	if err != nil {
		return err
	}
	return subscription.Close()
}

// run runs a handler named h until the test ends.
func run(t *testing.T, source bus.Source) *handler.Handler {
	h, err := handler.New("h", memstore.New(), func(context.Context, *handler.Message[[]byte]) error { return nil },
		handler.Config{Mode: handler.Once, Logger: testenv.Quiet})
	testenv.Must(t, err)
	testenv.Background(t, func(ctx context.Context) error { return h.Run(ctx, source) })
	return h
}

// awaitHealth waits until Health gives an error with some text, or nil if the text is empty.
func awaitHealth(t *testing.T, h *handler.Handler, want string) {
	t.Helper()
	testenv.Eventually(t, "Health says "+want, func() bool {
		err := h.Health(t.Context())
		if err == nil || want == "" {
			return err == nil && want == ""
		}
		return strings.Contains(err.Error(), want)
	})
}

// withService adds a user named service. Connections that name no user may do anything.
func withService(permissions server.Permissions) func(*server.Options) {
	return func(o *server.Options) {
		o.NoAuthUser = "admin"
		o.Users = []*server.User{{Username: "admin"}, {Username: "service", Password: "secret", Permissions: &permissions}}
	}
}

func denying(subjects ...string) func(*server.Options) {
	return withService(server.Permissions{Publish: &server.SubjectPermission{Deny: subjects}})
}

func connectAsService(t *testing.T, stream *testenv.Stream) jetstream.JetStream {
	conn := stream.Connect(nats.UserInfo("service", "secret"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})).Conn()
	js, err := jetstream.New(conn)
	testenv.Must(t, err)
	return js
}

func longAckSubjects(o *server.Options) {
	o.FeatureFlags = map[string]bool{server.FeatureFlagJsAckFormatV2: true}
}

func TestMissingPermissionIsRefusedAtStart(t *testing.T) {
	t.Parallel()
	for denied, want := range map[string]string{
		"$JS.ACK.>":                   "$JS.ACK.UPDATES.h.>",
		"$JS.API.CONSUMER.MSG.NEXT.>": "$JS.API.CONSUMER.MSG.NEXT.UPDATES.h",
		"$JS.API.CONSUMER.INFO.>":     "$JS.API.CONSUMER.INFO.UPDATES.h",
		"$JS.API.STREAM.MSG.GET.>":    "$JS.API.STREAM.MSG.GET.LASTWORD_CHECKPOINTS",
		"lastword_checkpoints.>":      "lastword_checkpoints.h.UPDATES.h",
	} {
		t.Run(denied, func(t *testing.T) {
			t.Parallel()
			stream := testenv.NewStream(t, denying(denied))
			err := start(t, fromFirst(connectAsService(t, stream)))
			wantError(t, err, want)
			if !errors.Is(err, nats.ErrPermissionViolation) || stream.Consumer("h") != nil {
				t.Errorf("want a permission error and no consumer, got %v and %+v", err, stream.Consumer("h"))
			}
		})
	}
}

// logWatch is a log that notes whether some line has contained a text.
type logWatch struct {
	text string
	seen atomic.Bool
}

func (w *logWatch) Write(line []byte) (int, error) {
	if strings.Contains(string(line), w.text) {
		w.seen.Store(true)
	}
	return len(line), nil
}

func TestMaintainNamesAMissingPermissionForCheckpoints(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{
		"$JS.API.STREAM.INFO.LASTWORD_CHECKPOINTS",
		"$JS.API.STREAM.CREATE.LASTWORD_CHECKPOINTS",
		"$JS.API.STREAM.MSG.GET.LASTWORD_CHECKPOINTS",
		"lastword_checkpoints.h",
	} {
		t.Run(denied, func(t *testing.T) {
			t.Parallel()
			broker := natsbus.New(withTimeout(t, connectAsService(t, testenv.NewStream(t, denying(denied))), time.Second))
			log := &logWatch{text: `Permissions Violation for Publish to \"` + denied + `\"; allow this NATS user`}
			h, err := handler.New("h", memstore.New(), func(context.Context, *handler.Message[[]byte]) error { return nil },
				handler.Config{Mode: handler.Once, Logger: slog.New(slog.NewTextHandler(log, nil))})
			testenv.Must(t, err)
			testenv.Background(t, func(ctx context.Context) error { return h.Maintain(ctx, broker) })
			mayRead := denied == "lastword_checkpoints.h"
			if mayRead { // a checkpoint is published only after some work
				testenv.Eventually(t, "the first check no longer holds back Process", func() bool {
					_, err := h.Process(t.Context(), bus.Message{ID: "1"})
					return err == nil
				})
			}
			testenv.Eventually(t, "the log names the subject", log.seen.Load)
			if !mayRead {
				_, err = h.Process(t.Context(), bus.Message{ID: "1"})
				wantError(t, err, "has not yet been compared")
			}
		})
	}
}

func TestPermissionForLongAckSubjectsIsEnough(t *testing.T) {
	t.Parallel()
	stream := testenv.NewStream(t, longAckSubjects, denying("$JS.ACK.UPDATES.>"))
	stream.Publish(commands("1")...)
	consume(t, "h", fromFirst(connectAsService(t, stream)), nil).finish(t, stream, "h", "1")
}

// Only a delivery shows which form of subject the server uses for acknowledgements.
func TestHealthNoticesAcknowledgementsThatDoNotArrive(t *testing.T) {
	t.Parallel()
	stream := testenv.NewStream(t, longAckSubjects, denying("$JS.ACK.*.*.UPDATES.>"))
	stream.Publish(commands("1")...)
	h := run(t, fromFirst(connectAsService(t, stream)))
	awaitHealth(t, h, `Permissions Violation for Publish to "$JS.ACK.`)
}

func TestRefusedStartLeavesNoConsumer(t *testing.T) {
	stream := testenv.NewStream(t)
	own, err := stream.JS.CreateStream(t.Context(), jetstream.StreamConfig{Name: "OWN", Subjects: []string{"lastword.>"}, Retention: jetstream.InterestPolicy})
	testenv.Must(t, err)
	wantError(t, start(t, fromFirst(stream.JS)), "interest retention")
	wantError(t, start(t, natsbus.New(stream.JS).Source(natsbus.Consumer{Stream: "OWN", Start: natsbus.FromFirst()})), "own announcements")

	info, err := own.Info(t.Context())
	testenv.Must(t, err)
	if left := info.State.Consumers + stream.Info().State.Consumers; left != 0 {
		t.Errorf("%d consumers are left", left)
	}
}

func TestHealthShowsAPausedConsumer(t *testing.T) {
	t.Parallel()
	stream := testenv.NewStream(t)
	h := run(t, fromFirst(stream.JS))
	awaitHealth(t, h, "")
	_, err := stream.JS.PauseConsumer(t.Context(), "UPDATES", "h", time.Now().Add(time.Hour))
	testenv.Must(t, err)
	awaitHealth(t, h, "it is paused")
	_, err = stream.JS.ResumeConsumer(t.Context(), "UPDATES", "h")
	testenv.Must(t, err)
	awaitHealth(t, h, "")
}

func TestLimitPerSubjectThatDropsMessages(t *testing.T) {
	t.Parallel()
	stream := testenv.NewStream(t)
	h := run(t, fromFirst(stream.JS))
	awaitHealth(t, h, "")
	config := stream.Info().Config
	update := func() {
		_, err := stream.JS.UpdateStream(t.Context(), config)
		testenv.Must(t, err)
	}

	config.MaxMsgsPerSubject = 1
	update()
	awaitHealth(t, h, "MaxMsgsPerSubject")
	wantError(t, start(t, fromFirst(stream.JS)), "DiscardNewPerSubject")

	config.Discard, config.DiscardNewPerSubject = jetstream.DiscardNew, true
	update()
	testenv.Must(t, start(t, fromFirst(stream.JS)))

	config.DiscardNewPerSubject = false
	config.Metadata["lastword.allow_subject_limit"] = "true"
	update()
	testenv.Must(t, start(t, fromFirst(stream.JS)))
	awaitHealth(t, h, "")
}

func TestArrivalIsWhenTheStreamStoredAMessage(t *testing.T) {
	stream := testenv.NewStream(t)
	stream.Publish(commands("1")...)
	stored := stream.Info().State.LastTime
	check := func(_ uint64, e bus.Envelope) error {
		if !e.Arrived.Equal(stored) {
			return fmt.Errorf("it arrived at %s, want %s", e.Arrived, stored)
		}
		return io.EOF
	}
	if err := natsbus.New(stream.JS).Archive(natsbus.Range{Stream: "UPDATES"}).Read(t.Context(), 0, 1, check); !errors.Is(err, io.EOF) {
		t.Errorf("in a replay: %v", err)
	}

	subscription, err := fromFirst(stream.JS).Subscribe(t.Context(), bus.Subscriber{Handler: "h", Log: testenv.Quiet})
	testenv.Must(t, err)
	deliveries := make(receiver, 1)
	stop := testenv.Background(t, func(ctx context.Context) error { return subscription.Receive(ctx, deliveries) })
	if err := check(1, (<-deliveries).Envelope()); !errors.Is(err, io.EOF) {
		t.Errorf("in a delivery: %v", err)
	}
	testenv.Must(t, errors.Join(stop(), subscription.Close()))
}

type receiver chan bus.Delivery

func (r receiver) Room(ctx context.Context) (int, int, error) { return 1, 1, ctx.Err() }
func (r receiver) Deliver(d bus.Delivery)                     { r <- d }

func TestSubjectDeleteMarkersAreNotMessages(t *testing.T) {
	t.Parallel()
	stream := testenv.StartNATS(t).Stream(jetstream.StreamConfig{
		Name: "UPDATES", Subjects: []string{"updates", "updates.>"}, AllowMsgTTL: true, SubjectDeleteMarkerTTL: time.Hour, MaxAge: time.Second,
	}, testenv.Subject)
	stream.Publish(commands("expires")...)
	testenv.Eventually(t, "the server has left a marker", func() bool { return stream.Info().State.LastSeq == 2 })
	config := stream.Info().Config
	config.MaxAge = 0
	_, err := stream.JS.UpdateStream(t.Context(), config)
	testenv.Must(t, err)
	lookalike := bus.Message{ID: "real", Key: "k"}.Envelope(testenv.Subject)
	lookalike.Header["Nats-Marker-Reason"] = []string{"MaxAge"}
	broker := natsbus.New(stream.JS)
	testenv.Must(t, broker.Send(t.Context(), lookalike))

	c := consume(t, "h", fromFirst(stream.JS), nil)
	c.finish(t, stream, "h", "real")
	announced, err := stream.JS.Stream(t.Context(), natsbus.AnomaliesStream)
	testenv.Must(t, err)
	if cases := announced.CachedInfo().State.Msgs; cases != 0 {
		t.Errorf("%d cases were announced", cases)
	}

	var read []uint64
	testenv.Must(t, broker.Archive(natsbus.Range{Stream: "UPDATES"}).Read(t.Context(), 0, 3, func(position uint64, _ bus.Envelope) error {
		read = append(read, position)
		return nil
	}))
	if len(read) != 1 || read[0] != 3 {
		t.Errorf("a replay read the positions %v", read)
	}
}

// importing has the user named service in an account that imports JetStream's API, and some subjects, from the stream's.
func importing(t *testing.T, subjects ...string) func(*server.Options) {
	var imports strings.Builder
	for _, subject := range subjects {
		fmt.Fprintf(&imports, "{service: {account: OWNER, subject: %q}}\n", subject)
	}
	return configured(t, `
		no_auth_user: owner
		accounts: {
			OWNER: {jetstream: enabled, users: [{user: owner}], exports: [
				{service: "$JS.API.>", response_type: stream}, {service: "$JS.ACK.>"}, {service: "lastword_checkpoints.>"}
			]}
			GUEST: {users: [{user: service, password: secret}], imports: [
				{service: {account: OWNER, subject: "$JS.API.>"}, to: "owner.API.>"}
				`+imports.String()+`
			]}
		}`)
}

func TestMissingImportOfCheckpointsIsNamed(t *testing.T) {
	t.Parallel()
	js, err := jetstream.NewWithAPIPrefix(connectAsService(t, testenv.NewStream(t, importing(t, "$JS.ACK.>"))).Conn(), "owner.API")
	testenv.Must(t, err)
	err = checkpoint.WitnessOf(natsbus.New(js), "h").SaveCheckpoint(t.Context(), checkpoint.Checkpoint{}, 0)
	wantError(t, err, "let lastword_checkpoints.> through any leaf node or account import")
}

func TestAcknowledgementsThroughAnAccountImport(t *testing.T) {
	t.Parallel()
	runAsGuest := func(stream *testenv.Stream) *handler.Handler {
		stream.Publish(commands("1")...)
		js, err := jetstream.NewWithAPIPrefix(connectAsService(t, stream).Conn(), "owner.API")
		testenv.Must(t, err)
		return run(t, fromFirst(js))
	}

	sound := testenv.NewStream(t, importing(t, "$JS.ACK.>", "lastword_checkpoints.>"))
	healthy, cutOff := runAsGuest(sound), runAsGuest(testenv.NewStream(t, importing(t, "lastword_checkpoints.>")))

	sound.AwaitAcknowledged("h")
	probes, err := sound.JS.Conn().SubscribeSync("$JS.ACK.UPDATES.h.*.9223372036854775807.>")
	testenv.Must(t, err)

	awaitHealth(t, cutOff, "through any leaf node or account import")
	for range 2 { // the second shows that the first check has ended
		_, err = probes.NextMsg(testenv.Patience)
		testenv.Must(t, err)
	}
	testenv.Must(t, healthy.Health(t.Context()))
}
