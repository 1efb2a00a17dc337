package main

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/handler"
)

const subject = "readings"

func record(_ context.Context, m *handler.Message[float64]) error {
	if m.Value < -273.15 {
		return handler.Permanent(errors.New("the reading is below absolute zero"))
	}
	return nil
}

// produce sends readings until ctx ends. Some come twice, late, tied or broken.
func produce(ctx context.Context, publisher *bus.Publisher) {
	var last bus.Message
	for n := 0; ctx.Err() == nil; n++ {
		m := bus.Message{Key: "sensor " + strconv.Itoa(n%7), Data: []byte(strconv.Itoa(n % 30))}
		switch n % 50 {
		case 1, 20:
			m = last
		case 2, 30:
			m.Key, m.Time = last.Key, last.Time.AddDate(0, 0, -10)
		case 4:
			m.Key, m.Time = last.Key, last.Time
		case 5:
			m.Data = []byte("-300")
		}
		var err error
		if last, err = publisher.Publish(ctx, subject, m); err != nil && ctx.Err() == nil {
			slog.Error("a reading was not sent", "error", err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
