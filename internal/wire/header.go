package wire

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/lastword/lastword/bus"
)

// HeaderBrokerID is the header by which JetStream itself recognises a repeat.
const HeaderBrokerID = "Nats-Msg-Id"

func readHeaders(header map[string][]string) (found texts, err error) {
	var brokerID, encoding string
	for name, values := range header {
		var into *string
		switch {
		case sameName(name, HeaderBrokerID):
			into = &brokerID
		case sameName(name, bus.HeaderEncoding):
			into = &encoding
		}
		for s := stampID; s < stampCount && into == nil; s++ {
			if sameName(name, stamps[s].header) {
				into = &found[s].text
			}
		}
		for i := 0; into != nil && i < len(values); i++ {
			if *into == "" {
				*into = values[i]
			} else if values[i] != "" && values[i] != *into {
				err = fmt.Errorf("header %s has two values, %s and %s", name, Quote(*into), Quote(values[i]))
			}
		}
	}
	if err == nil && encoding != "" {
		err = found.decode(encoding)
	}
	if found[stampID].text == "" {
		found[stampID].text = brokerID
	}
	return found, err
}

func sameName(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }

// textStamps may hold any bytes, so headers and JSON may have to encode them.
var textStamps = [...]stamp{stampID, stampKey, stampSource, stampType}

func (found *texts) decode(encoding string) error {
	if !strings.EqualFold(encoding, "percent") {
		return fmt.Errorf(`header %s: %s is not "percent"`, bus.HeaderEncoding, Quote(encoding))
	}
	for _, s := range textStamps {
		text, err := url.PathUnescape(found[s].text)
		if err != nil {
			return fmt.Errorf("%s: header %s: %w", stamps[s].name, stamps[s].header, err)
		}
		found[s].text = text
	}
	return nil
}
