package wire

import (
	"regexp"
	"slices"
	"strings"

	"github.com/lastword/lastword/bus"
)

// Every vendor names its own credential headers, so they are recognised by the
// words in their names and by the form of their values, not from a list.
var (
	credentialName = anyOf(`(?i)`,
		`authori[sz]ation|authenticat|auth(?:$|[^o])|cookie|token|secret|passw|passphrase|credential`,
		`signature|session|bearer|assertion|jwt|hmac|oidc|saml|csrf|xsrf`,
		`(?:api|access|private)[-_.]?key|key$`,
		`(?:^|[-_.])(?:sig|sign|otp|pwd|pass)$`)

	// harmlessName overrules credentialName. These identify a message, and a reviewer may need them.
	harmlessName = anyOf(`(?i)`,
		`(?:idempoten(?:cy|ce)|dedup\w*|record|partition|routing|ordering|shard|message|event|public)[-_.]?key$`,
		`(?:idempoten(?:cy|ce)|fencing)[-_.]?token$`)

	credentialValue = anyOf(``,
		`^\s*(?i:bearer\s+\S+|basic\s+[a-z0-9+/]{8,}=*)\s*$`, // an HTTP authentication scheme
		`\beyJ[\w-]+\.[\w-]*\.`,                              // a JSON Web Token
		`://[^/@\s]*:[^/@\s]*@`)                              // a URL with a password

	// parameter matches name=value in baggage, a URL's query or a connection string.
	parameter = regexp.MustCompile(`[\w.-]+=[^,;&\s]+`)
)

func anyOf(flags string, patterns ...string) *regexp.Regexp {
	return regexp.MustCompile(flags + strings.Join(patterns, "|"))
}

// WithoutCredentials returns header without the headers that hold credentials, and
// with the credentials among the parameters of other headers masked. It does not
// modify header, and returns it if there are none.
func WithoutCredentials(header map[string][]string) (_ map[string][]string, found bool) {
	clean := make(map[string][]string, len(header))
	for name, values := range header {
		if isStampHeader(name) || sameName(name, "traceparent") {
			clean[name] = values
			continue
		}
		masked := slices.Clone(values)
		for i, value := range values {
			masked[i] = parameter.ReplaceAllStringFunc(value, maskParameter)
		}
		if namesCredential(name) || slices.ContainsFunc(masked, credentialValue.MatchString) {
			found = true
			continue
		}
		clean[name] = masked
		found = found || !slices.Equal(masked, values)
	}
	if !found {
		return header, false
	}
	return clean, true
}

func namesCredential(name string) bool {
	// A header that is called just "Key" is a record's key.
	return !sameName(name, "key") && credentialName.MatchString(name) && !harmlessName.MatchString(name)
}

func maskParameter(pair string) string {
	name, value, _ := strings.Cut(pair, "=")
	if sameName(name, "key") || namesCredential(name) || credentialValue.MatchString(value) {
		return name + "=(hidden)"
	}
	return pair
}

// isStampHeader reports whether Lastword reads a header, which must then be kept
// as it is for the message to be retried.
func isStampHeader(name string) bool {
	for s := range stampCount {
		if sameName(name, stamps[s].header) || sameName(name, "ce-"+eventAttributes[s]) {
			return true
		}
	}
	return isBrokerIDHeader(name) || sameName(name, bus.HeaderEncoding) || sameName(name, bus.HeaderMeta) ||
		sameName(name, HeaderKafkaKey)
}
