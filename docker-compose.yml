# NATS, Redis and PostgreSQL for development:
#
#   docker compose up -d --wait
#   NATS_URL=nats://127.0.0.1:4222 REDIS_URL=redis://127.0.0.1:6379 go run ./examples/contacts
#
# PostgreSQL is at postgres://lastword:lastword@127.0.0.1:5432/lastword.
#
# None has a secret password, so all listen on loopback only. The tests start their
# own servers with the settings in the command lines below, which must stay JSON.

services:
  nats:
    image: nats:2.15-alpine
    command: ["nats-server", "--jetstream", "--store_dir", "/data", "--http_port", "8222"]
    ports:
      - "127.0.0.1:4222:4222"
      - "127.0.0.1:8222:8222"
    volumes:
      - nats-data:/data
    healthcheck:
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8222/healthz"]
      interval: 2s
      timeout: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:7.2-alpine
    command: ["redis-server", "--appendonly", "yes", "--appendfsync", "everysec", "--maxmemory-policy", "noeviction", "--save", ""]
    ports:
      - "127.0.0.1:6379:6379"
    volumes:
      - redis-data:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      timeout: 2s
      retries: 30
    restart: unless-stopped

  postgres:
    image: postgres:15-alpine
    command: ["postgres", "-c", "fsync=on", "-c", "synchronous_commit=on", "-c", "max_connections=300"]
    environment:
      POSTGRES_USER: lastword
      POSTGRES_PASSWORD: lastword
    ports:
      - "127.0.0.1:5432:5432"
    volumes:
      - postgres-data:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "-q", "-h", "127.0.0.1", "-U", "lastword"]
      interval: 2s
      timeout: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres-data:
  nats-data:
  redis-data:
