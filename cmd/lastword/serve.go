package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/conflicts/web"
	"github.com/lastword/lastword/internal/state"
)

const tokenVariable = "LASTWORD_TOKEN"

type serveFlags struct {
	listen, by, userHeader string
	hosts, proxies         []string
	readOnly               bool

	token      string
	generated  bool // the token is random, and so is printed
	proxyAddrs []netip.Prefix
}

func (a *app) serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the review page and its JSON API",
		Long: "Serve the review page and its JSON API, for every handler in the store.\n\n" +
			"On loopback it prints a link with a random token. On any other address it needs a token\n" +
			"in $" + tokenVariable + ", or a proxy that names each user in a header. It does not speak TLS.",
		Example: "  lastword serve\n" +
			"  lastword serve --listen 0.0.0.0:8080 --host review.example.com \\\n" +
			"      --user-header X-Forwarded-User --trusted-proxy 10.0.0.0/24",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.resolve(); err != nil {
				return err
			}
			return a.withQueue(cmd.Context(), func(queue *conflicts.Queue) error {
				return a.serve(cmd.Context(), queue, &f)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "127.0.0.1:8484", "the `ADDRESS` to listen on; port 0 takes a free one")
	flags.StringSliceVar(&f.hosts, "host", nil,
		"a `NAME` that the page is reached by, besides localhost and IP addresses")
	flags.StringVar(&f.by, "by", "",
		"the `NAME` of whoever has the token, for the audit trail (default $"+userVariable+", or your login)")
	flags.BoolVar(&f.readOnly, "read-only", false, "let nobody decide")
	flags.StringVar(&f.userHeader, "user-header", "",
		"the `HEADER` in which a proxy names the user, in place of a token")
	flags.StringSliceVar(&f.proxies, "trusted-proxy", nil,
		"the `ADDRESS` or CIDR range that --user-header is believed from")
	return cmd
}

func (f *serveFlags) resolve() error {
	const minTokenLength = 16
	host, _, err := net.SplitHostPort(f.listen)
	if err != nil {
		return usagef("--listen must be like 127.0.0.1:8484")
	}
	address, _ := netip.ParseAddr(host) // a name is not loopback, unless it is localhost
	f.token = os.Getenv(tokenVariable)
	switch {
	case (f.userHeader == "") != (len(f.proxies) == 0):
		return usagef("--user-header and --trusted-proxy go together")
	case f.userHeader != "" && f.token != "":
		return usagef("use $%s or --user-header, not both", tokenVariable)
	case f.userHeader != "":
		return f.parseProxies()
	case f.token == "" && (address.IsLoopback() || host == "localhost"):
		f.token = rand.Text()
		f.generated = true
	case f.token == "":
		return usagef("to listen beyond loopback, set $%s to a secret, or give --user-header and --trusted-proxy",
			tokenVariable)
	case len(f.token) < minTokenLength:
		return usagef("$%s must be at least %d characters", tokenVariable, minTokenLength)
	}
	login := "reviewer"
	if current, err := user.Current(); err == nil {
		login = current.Username
	}
	f.by = cmp.Or(f.by, os.Getenv(userVariable), login)
	return nil
}

func (f *serveFlags) parseProxies() error {
	for _, proxy := range f.proxies {
		prefix, err := netip.ParsePrefix(proxy)
		if address, notAddress := netip.ParseAddr(proxy); notAddress == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return usagef("--trusted-proxy must be like 10.0.0.5 or 10.0.0.0/24, not %q", proxy)
		}
		f.proxyAddrs = append(f.proxyAddrs, prefix)
	}
	return nil
}

func (f *serveFlags) authorize(r *http.Request) web.User {
	user := web.User{Name: f.by, Access: web.Decide}
	if f.readOnly {
		user.Access = web.Read
	}
	if f.userHeader == "" {
		return user // RequireToken has let it through
	}
	// A second value may be the client's own, which the proxy has only added to.
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	names := r.Header.Values(f.userHeader)
	hasPeer := func(p netip.Prefix) bool { return p.Contains(peer.Addr().Unmap()) }
	if err != nil || len(names) != 1 || !slices.ContainsFunc(f.proxyAddrs, hasPeer) {
		return web.User{}
	}
	user.Name = strings.TrimSpace(names[0])
	return user
}

// checkServable fails if the page would have nothing to show. It also has the queue learn
// the names by which the page goes on while the list of handlers is down.
func (a *app) checkServable(ctx context.Context, queue *conflicts.Queue) error {
	_, err := queue.Handlers(ctx)
	if _, isDown := errors.AsType[state.Gap](err); !isDown {
		return err
	}
	if !a.handlerGiven {
		return withAdvice(err, "If only that node of a cluster is down, give --handler to start the page with one handler.")
	}
	_, err = queue.Consumers(ctx, a.handler)
	return err
}

func (a *app) serve(ctx context.Context, queue *conflicts.Queue, f *serveFlags) error {
	if err := a.checkServable(ctx, queue); err != nil {
		return err
	}
	log := slog.NewTextHandler(a.advice.direct, nil)
	page, err := web.New(queue, web.Config{Authorize: f.authorize, Hosts: f.hosts, Logger: slog.New(log)})
	if err != nil {
		return usageError{err}
	}
	if f.userHeader == "" {
		page = web.RequireToken(f.token, page)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.listen)
	if err != nil {
		return fmt.Errorf("%w\nChoose another address with --listen", err)
	}

	if a.handlerGiven {
		a.advise("--handler does not limit the page, which has the cases of every handler in the store.")
	}
	link := "http://" + listener.Addr().String() + "/"
	if f.generated {
		link += "?token=" + f.token
	} else if f.userHeader == "" {
		a.advise("The page asks for the value of $%s. The API takes it as a bearer token.", tokenVariable)
	}
	a.results.line([]byte(link))
	if err := a.results.flush(); err != nil {
		return errors.Join(err, listener.Close())
	}
	a.advise("The review page is at that link. Press Ctrl-C to stop.")

	server := &http.Server{
		Handler: page, ErrorLog: slog.NewLogLogger(log, slog.LevelWarn), MaxHeaderBytes: 64 << 10,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: 2 * time.Minute,
		IdleTimeout: 2 * time.Minute,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = server.Shutdown(grace) // Close ends what is left
	return server.Close()
}
