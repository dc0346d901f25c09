module receiver

go 1.26.0

require (
	github.com/google/pprof v0.0.0-20261207092506-5fc685c84086
	go.opentelemetry.io/proto/otlp/profiles/v1development v0.3.0
	google.golang.org/protobuf v1.36.11
)

require go.opentelemetry.io/proto/otlp v1.10.0 // indirect
