version: "2"

run:
  timeout: 10m

linters:
  default: standard
  disable:
    - govet # scripts/lint runs go vet itself
  enable:
    - depguard
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      rules:
        # Imports point down. The rules below are the layers, from the top. Each denies its own
        # packages to all files but those of its own layer, which it names with &, and of the layers
        # above. A package that is in no layer is at the bottom, as are access, backoff, csvsafe,
        # digest, finding, jsonvalue, redact, rule and workers. Tests may import anything.
        test-tooling:
          files: [$all, "!$test",
            &test-tooling "!${config-path}/{internal/testing,bench}/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/testing
        programs:
          files: [$all, "!$test", *test-tooling,
            &programs "!${config-path}/{cmd,examples,internal/doctor}/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/doctor
        extensions:
          files: [$all, "!$test", *test-tooling, *programs,
            &extensions "!${config-path}/{admin,conflicts/web,handler/*,idempotency,internal/casejson}/**"]
          deny:
            - pkg: github.com/lastword/lastword/admin
            - pkg: github.com/lastword/lastword/conflicts/web
            - pkg: github.com/lastword/lastword/handler/
            - pkg: github.com/lastword/lastword/idempotency
            - pkg: github.com/lastword/lastword/internal/casejson
        public:
          files: [$all, "!$test", *test-tooling, *programs, *extensions,
            &public "!${config-path}/{handler,conflicts}/*.go"]
          deny:
            - pkg: github.com/lastword/lastword/handler$
            - pkg: github.com/lastword/lastword/conflicts$
        engine:
          files: [$all, "!$test", *test-tooling, *programs, *extensions, *public,
            &engine "!${config-path}/internal/engine/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/engine$
        loops:
          files: [$all, "!$test", *test-tooling, *programs, *extensions, *public, *engine,
            &loops "!${config-path}/internal/{consume,maintenance}/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/consume$
            - pkg: github.com/lastword/lastword/internal/maintenance$
        executors:
          files: [$all, "!$test", *test-tooling, *programs, *extensions, *public, *engine, *loops,
            &executors "!${config-path}/internal/{leaseexec,requestexec,txexec}/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/leaseexec$
            - pkg: github.com/lastword/lastword/internal/requestexec$
            - pkg: github.com/lastword/lastword/internal/txexec$
        queues:
          files: [$all, "!$test", *test-tooling, *programs, *extensions, *public, *engine, *loops, *executors,
            &queues "!${config-path}/internal/{dispatch,report}/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/dispatch$
            - pkg: github.com/lastword/lastword/internal/report$
        processing:
          files: [$all, "!$test", *test-tooling, *programs, *extensions, *public, *engine, *loops, *executors,
            *queues,
            &processing "!${config-path}/internal/{lock,lossguard,process}/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/lock$
            - pkg: github.com/lastword/lastword/internal/lossguard$
            - pkg: github.com/lastword/lastword/internal/process$
        tasks:
          files: [$all, "!$test", *test-tooling, *programs, *extensions, *public, *engine, *loops, *executors,
            *queues, *processing,
            &tasks "!${config-path}/internal/{storecall,task}/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/storecall$
            - pkg: github.com/lastword/lastword/internal/task$
        readers:
          files: [$all, "!$test", *test-tooling, *programs, *extensions, *public, *engine, *loops, *executors,
            *queues, *processing, *tasks,
            &readers "!${config-path}/internal/{backup,erase,migrate,query,telemetry}/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/backup$
            - pkg: github.com/lastword/lastword/internal/erase$
            - pkg: github.com/lastword/lastword/internal/migrate$
            - pkg: github.com/lastword/lastword/internal/query$
            - pkg: github.com/lastword/lastword/internal/telemetry$
        state:
          files: [$all, "!$test", *test-tooling, *programs, *extensions, *public, *engine, *loops, *executors,
            *queues, *processing, *tasks, *readers,
            &state "!${config-path}/internal/state/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/state$
        format:
          files: [$all, "!$test", *test-tooling, *programs, *extensions, *public, *engine, *loops, *executors,
            *queues, *processing, *tasks, *readers, *state,
            &format "!${config-path}/internal/format/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/format$
        # Stores and brokers hold no policy, so they are beside the layers from public to format:
        # neither may import the other.
        backends:
          files: [$all, "!$test", *test-tooling, *programs, *extensions,
            &backends "!${config-path}/{bus,dedupstore}/*/**"]
          deny:
            - pkg: github.com/lastword/lastword/bus/membus
            - pkg: github.com/lastword/lastword/bus/kafkabus
            - pkg: github.com/lastword/lastword/bus/natsbus
            - pkg: github.com/lastword/lastword/bus/amqpbus
            - pkg: github.com/lastword/lastword/bus/bustest
            - pkg: github.com/lastword/lastword/bus/watermillbus
            - pkg: github.com/lastword/lastword/dedupstore/
        messages:
          files: [$all, "!$test", *test-tooling, *programs, *extensions, *public, *engine, *loops, *executors,
            *queues, *processing, *tasks, *readers, *state, *format, *backends,
            &messages "!${config-path}/internal/{amqpcheck,checkpoint,natscheck,presets,timeparse,wire}/**"]
          deny:
            - pkg: github.com/lastword/lastword/internal/amqpcheck$
            - pkg: github.com/lastword/lastword/internal/checkpoint$
            - pkg: github.com/lastword/lastword/internal/natscheck$
            - pkg: github.com/lastword/lastword/internal/presets$
            - pkg: github.com/lastword/lastword/internal/timeparse$
            - pkg: github.com/lastword/lastword/internal/wire$
        contracts:
          files: [$all, "!$test", *test-tooling, *programs, *extensions, *public, *engine, *loops, *executors,
            *queues, *processing, *tasks, *readers, *state, *format, *backends, *messages,
            &contracts "!${config-path}/{bus,dedupstore,internal/storage}/*.go"]
          deny:
            - pkg: github.com/lastword/lastword/bus$
            - pkg: github.com/lastword/lastword/dedupstore$
            - pkg: github.com/lastword/lastword/internal/storage$

        # A service compiles only the clients and drivers that it imports itself. So every package,
        # a new one too, is limited to light libraries unless it is left out here.
        light-libraries:
          list-mode: strict
          files:
            - $all
            - "!$test"
            - *test-tooling
            - *programs
            - "!${config-path}/bus/amqpbus/**"
            - "!${config-path}/{bus/natsbus,internal/natscheck}/**"
            - "!${config-path}/bus/watermillbus/**"
            - "!${config-path}/bus/kafkabus/**"
            - "!${config-path}/dedupstore/{pgstore,redisstore,sqlitestore}/**"
            - "!${config-path}/handler/{handlertest,otelhandler,replay}/**"
          allow:
            - $gostd
            - github.com/google/uuid
            - golang.org/x/sync
            - github.com/lastword/lastword
          deny: # those that are left out above, which would bring their libraries with them
            - pkg: github.com/lastword/lastword/bus/kafkabus
            - pkg: github.com/lastword/lastword/bus/natsbus
            - pkg: github.com/lastword/lastword/bus/amqpbus
            - pkg: github.com/lastword/lastword/bus/watermillbus
            - pkg: github.com/lastword/lastword/dedupstore/pgstore
            - pkg: github.com/lastword/lastword/dedupstore/redisstore
            - pkg: github.com/lastword/lastword/dedupstore/sqlitestore
            - pkg: github.com/lastword/lastword/handler/handlertest
            - pkg: github.com/lastword/lastword/handler/otelhandler
            - pkg: github.com/lastword/lastword/handler/replay
            - pkg: github.com/lastword/lastword/internal/natscheck
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # The linter does not see that access.Wrap and Unwrap use these, through a type constraint.
      - linters: [unused]
        path: ^internal/access/
      - linters: [unused]
        text: ^(field|type) (database|driver|engine|preset|provider)Field is unused
      # A test's handler must return an error to fit its type, even if it never fails.
      - linters: [unparam]
        path: _test\.go$
        text: \$\d+ - result 0 \(error\) is always nil

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
