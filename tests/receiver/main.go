// Receives what the daemon pushes, and prints each request as a line of JSON. OTLP is decoded by
// OpenTelemetry's own module, and the pprof inside the other two by pprof's.
//
// While the file answer-BACKEND exists, it holds the status with which that backend answers. While max-stacks exists,
// a request with more stacks than it says is too large. While login exists, every request gets a login page.
package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/pprof/profile"
	otlp "go.opentelemetry.io/proto/otlp/profiles/v1development"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

type series struct {
	Labels map[string]string `json:"labels"`
	Start  float64           `json:"start"`
	Stacks map[string]int64  `json:"stacks"`
}

func (s series) add(innermostFirst []string, value int64) {
	slices.Reverse(innermostFirst)
	s.Stacks[strings.Join(innermostFirst, ";")] += value
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func decodeOTLP(body []byte) *otlp.ProfilesData {
	var data otlp.ProfilesData
	must(0, proto.Unmarshal(must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(body))))), &data))
	return &data
}

// The peer of the benchmarks would not pass this check.
func fromCheckedOTLP(body []byte) []series {
	tables := decodeOTLP(body).Dictionary
	for _, first := range []proto.Message{tables.MappingTable[0], tables.LocationTable[0],
		tables.FunctionTable[0], tables.AttributeTable[0], tables.StackTable[0]} {
		if proto.Size(first) != 0 || tables.StringTable[0] != "" {
			log.Fatal("a table does not begin with its zero value")
		}
	}
	if link := tables.LinkTable[0]; !bytes.Equal(link.TraceId, make([]byte, 16)) || !bytes.Equal(link.SpanId, make([]byte, 8)) {
		log.Fatal("the first link is not zeroes of full length")
	}
	return fromOTLP(body)
}

func fromOTLP(body []byte) (all []series) {
	data := decodeOTLP(body)
	tables := data.Dictionary
	for _, resource := range data.ResourceProfiles {
		sent := resource.ScopeProfiles[0].Profiles[0]
		one := series{map[string]string{}, float64(sent.TimeUnixNano) / 1e9, map[string]int64{}}
		one.Labels["type"] = tables.StringTable[sent.SampleType.TypeStrindex] + "/" + tables.StringTable[sent.SampleType.UnitStrindex]
		one.Labels["period"] = strconv.FormatInt(sent.Period, 10)
		for _, attribute := range resource.Resource.Attributes {
			one.Labels[attribute.Key] = attribute.Value.GetStringValue()
		}
		for _, sample := range sent.Samples {
			var names []string
			for _, location := range tables.StackTable[sample.StackIndex].LocationIndices {
				for _, line := range tables.LocationTable[location].Lines {
					names = append(names, tables.StringTable[tables.FunctionTable[line.FunctionIndex].NameStrindex])
				}
			}
			if len(sample.Values) > 0 {
				one.add(names, sample.Values[0])
				continue
			}
			// OpenTelemetry's own profiler gives a time for each sample instead.
			for _, nanos := range sample.TimestampsUnixNano {
				single := series{one.Labels, float64(nanos) / 1e9, map[string]int64{}}
				single.add(slices.Clone(names), 1)
				all = append(all, single)
			}
		}
		all = append(all, one)
	}
	return all
}

// The contents of the fields with one number, in each of the messages.
func fields(number protowire.Number, messages ...[]byte) (found [][]byte) {
	for _, message := range messages {
		for len(message) > 0 {
			tag, _, size := protowire.ConsumeField(message)
			if _, _, skipped := protowire.ConsumeTag(message); tag == number {
				contents, _ := protowire.ConsumeBytes(message[skipped:])
				found = append(found, contents)
			}
			message = message[size:]
		}
	}
	return found
}

func fromPprof(labels [][]byte, raw []byte) series {
	sent := must(profile.ParseData(raw))
	one := series{map[string]string{}, float64(sent.TimeNanos) / 1e9, map[string]int64{}}
	for _, label := range labels {
		one.Labels[string(fields(1, label)[0])] = string(fields(2, label)[0])
	}
	for _, sample := range sent.Sample {
		var names []string
		for _, location := range sample.Location {
			for _, line := range location.Line {
				names = append(names, line.Function.Name)
			}
		}
		one.add(names, sample.Value[1])
	}
	return one
}

func numberIn(file string) (number int, exists bool) {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, false
	}
	return must(strconv.Atoi(string(text))), true
}

func statusFor(backend string, all []series) int {
	stacks := 0
	for _, one := range all {
		stacks += len(one.Stacks)
	}
	if _, err := os.Stat("login"); err == nil {
		return loginPage
	} else if status, exists := numberIn("answer-" + backend); exists {
		return status
	} else if limit, exists := numberIn("max-stacks"); exists && stacks > limit {
		return http.StatusRequestEntityTooLarge
	}
	return http.StatusOK
}

// Printed in place of the status, which is 200.
const loginPage = 0

func handle(path, backend, reply string, decode func([]byte) []series) {
	var waiting atomic.Int64
	http.HandleFunc("POST "+path, func(writer http.ResponseWriter, request *http.Request) {
		others := waiting.Add(1) - 1
		defer waiting.Add(-1)
		all := decode(must(io.ReadAll(request.Body)))
		status := statusFor(backend, all)
		must(0, json.NewEncoder(os.Stdout).Encode(map[string]any{
			"backend": backend, "status": status, "time": float64(time.Now().UnixNano()) / 1e9,
			"others": others, "headers": request.Header, "series": all,
		}))
		if backend == "pyroscope" && status == http.StatusOK {
			// As the real one, which answers when it has written a segment.
			time.Sleep(500 * time.Millisecond)
		}
		writer.Header().Set("Retry-After", "3")
		writer.Header().Set("Content-Type", request.Header.Get("Content-Type"))
		switch {
		case status == http.StatusOK:
			io.WriteString(writer, reply)
		case status == loginPage:
			writer.Header().Set("Content-Type", "text/html; charset=utf-8")
			io.WriteString(writer, "<!DOCTYPE html><title>Sign in</title>")
		case status == http.StatusRequestEntityTooLarge && backend == "parca":
			writer.Header().Set("Grpc-Status", "8")
			writer.Header().Set("Grpc-Message", "grpc: received message larger than max")
		default:
			writer.WriteHeader(status)
			io.WriteString(writer, "refused "+request.Header.Get("Authorization"))
		}
	})
}

// For a peer in the benchmarks. A message follows a flag and its length.
func handleGRPC(path string, decode func([]byte) []series) {
	http.HandleFunc("POST "+path, func(writer http.ResponseWriter, request *http.Request) {
		all := decode(must(io.ReadAll(request.Body))[5:])
		must(0, json.NewEncoder(os.Stdout).Encode(map[string]any{"backend": "grpc", "series": all}))
		writer.Header().Set("Content-Type", "application/grpc")
		writer.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		writer.Write(make([]byte, 5))
	})
}

func main() {
	handle("/v1development/profiles", "otlp", "", fromCheckedOTLP)
	handle("/push.v1.PusherService/Push", "pyroscope", "", func(body []byte) (all []series) {
		for _, one := range fields(1, body) {
			all = append(all, fromPprof(fields(1, one), fields(1, fields(2, one)...)[0]))
		}
		return all
	})
	accepted := "\x00\x00\x00\x00\x00\x80\x00\x00\x00\x10grpc-status: 0\r\n"
	handle("/parca.profilestore.v1alpha1.ProfileStoreService/WriteRaw", "parca", accepted, func(body []byte) (all []series) {
		for _, one := range fields(2, body[5:]) {
			all = append(all, fromPprof(fields(1, fields(1, one)...), fields(1, fields(2, one)...)[0]))
		}
		return all
	})
	handleGRPC("/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export", fromOTLP)
	if _, err := os.Stat("server.pem"); err == nil {
		go func() { log.Fatal(http.ListenAndServeTLS("127.0.0.1:4443", "server.pem", "server.key", nil)) }()
	}
	plain := http.Server{Addr: "127.0.0.1:4040", Protocols: &http.Protocols{}}
	plain.Protocols.SetHTTP1(true)
	plain.Protocols.SetUnencryptedHTTP2(true)
	log.Fatal(plain.ListenAndServe())
}
