# The command line, which also serves the review page:
#
#   docker build -t lastword .
#   docker run --rm -v "$PWD:/data" --user "$(id -u)" lastword status

FROM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/lastword ./cmd/lastword

FROM alpine:3.22
RUN adduser -D -u 10001 lastword && install -d -o lastword /data
COPY --from=build /out/lastword /usr/local/bin/lastword
USER 10001
WORKDIR /data
EXPOSE 8484
ENTRYPOINT ["lastword"]
CMD ["help"]
