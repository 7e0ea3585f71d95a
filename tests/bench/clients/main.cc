// Clients for the message benchmarks.
//
//   message_clients echo RUN_DIR             answers as bench/echo, for ever
//   message_clients ask RUN_DIR SECONDS      prints the median round trip to it, in microseconds
//   message_clients serve SOCKET             answers unary gRPC calls, for ever
//   message_clients call SOCKET SECONDS      prints the median time of one, in microseconds
//   message_clients hold RUN_DIR COUNT       opens crowd/held-N and answers there, for ever
//   message_clients visit RUN_DIR COUNT      greets each of those from as many endpoints, and stays
//   message_clients sink RUN_DIR             receives as bench/sink, for ever
//   message_clients pour RUN_DIR SECONDS     prints the bytes a second to it, in 1 MiB messages
//   message_clients pour:N RUN_DIR SECONDS   the same in messages of N bytes
//   message_clients first RUN_DIR            prints the microseconds to open and ask once, in C
//   message_clients spray RUN_DIR SECONDS    prints the messages a second to it, of 64 bytes
//   message_clients batch RUN_DIR SECONDS    prints the rate of the batch interface
//   message_clients beside RUN_DIR BYTES     prints a round trip's p99 beside a flood of that size
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <iostream>
#include <thread>

#include "dataplane/probe/histogram.h"
#include "rdmad/endpoint.h"
#include "tests/bench/clients/batch.h"
#include "tests/bench/clients/neighbours.h"

namespace rdmad {
namespace {

constexpr size_t kPayloadBytes = 64;

absl::Status Print(const absl::StatusOr<double>& figure) {
  if (figure.ok()) std::cout << *figure << '\n';
  return figure.status();
}

absl::Status PrintMedian(double seconds, const std::function<absl::Status()>& round_trip) {
  probe::Histogram times;
  RDMAD_RETURN_IF_ERROR(round_trip());
  const auto end = os::Clock::now() + std::chrono::duration<double>(seconds);
  for (auto start = os::Clock::now(); start < end;) {
    RDMAD_RETURN_IF_ERROR(round_trip());
    const auto now = os::Clock::now();
    times.Add(now - std::exchange(start, now));
  }
  return Print(times.Microseconds(0.5));
}

absl::Status Answer(Endpoint& endpoint) {
  for (;;) {
    RDMAD_ASSIGN_OR_RETURN(const Message message, endpoint.Receive());
    RDMAD_RETURN_IF_ERROR(endpoint.Post(message.peer, message.data));
  }
}

absl::Status Ask(Endpoint& endpoint, const std::string& name) {
  static const std::string kPayload(kPayloadBytes, 'x');
  RDMAD_RETURN_IF_ERROR(endpoint.Post(name, kPayload));
  return endpoint.Receive(After(kCallTimeout)).status();
}

absl::Status Sink(Endpoint& endpoint) {
  for (;;) RDMAD_RETURN_IF_ERROR(endpoint.Receive().status());
}

// Gives the messages a second.
absl::StatusOr<double> Stream(Endpoint& endpoint, size_t size, double seconds) {
  const std::string payload(size, 'x');
  const size_t between_clock_reads = size == kPayloadBytes ? 256 : 1;
  RDMAD_RETURN_IF_ERROR(endpoint.Send("sink", payload));
  const auto start = os::Clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(os::Clock::now() - start).count();
  };
  size_t count = 0;
  for (; count % between_clock_reads != 0 || elapsed() < seconds; ++count) {
    RDMAD_RETURN_IF_ERROR(endpoint.Post("sink", payload));
  }
  RDMAD_RETURN_IF_ERROR(endpoint.Flush());
  return static_cast<double>(count) / elapsed();
}

absl::Status Pour(Endpoint& endpoint, size_t size, double seconds) {
  RDMAD_ASSIGN_OR_RETURN(const double rate, Stream(endpoint, size, seconds));
  return Print(rate * static_cast<double>(size));
}

// Once for each process, so that nothing is warm.
absl::Status OpenAndAsk(const char* run_directory) {
  rdmad_endpoint* endpoint = nullptr;
  rdmad_message answer;
  const auto start = os::Clock::now();
  if (rdmad_open(run_directory, "bench/first", nullptr, &endpoint) != RDMAD_OK ||
      rdmad_send_to(endpoint, "echo", "hello", 5, RDMAD_FOREVER) != RDMAD_OK ||
      rdmad_recv(endpoint, &answer, RDMAD_FOREVER) != RDMAD_OK) {
    return absl::UnknownError(rdmad_last_error());
  }
  const std::chrono::duration<double, std::micro> time = os::Clock::now() - start;
  rdmad_free(endpoint);
  return Print(time.count());
}

// The least that a gRPC server can do: it sends 64 bytes back.
class EchoService final : public v1::Directory::Service {
  grpc::Status Resolve(grpc::ServerContext*, const v1::ResolveRequest* request,
                       v1::Member* response) override {
    response->set_name(request->name());
    return grpc::Status::OK;
  }
};

absl::Status Serve(const std::string& socket) {
  EchoService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("unix:" + socket, grpc::InsecureServerCredentials());
  builder.RegisterService(&service);
  builder.BuildAndStart()->Wait();
  return absl::OkStatus();
}

absl::Status Call(const std::string& socket, double seconds) {
  const auto stub = v1::Directory::NewStub(
      grpc::CreateChannel("unix:" + socket, grpc::InsecureChannelCredentials()));
  v1::ResolveRequest request;
  request.set_name(std::string(kPayloadBytes, 'x'));
  return PrintMedian(seconds, [&] {
    grpc::ClientContext context;
    v1::Member response;
    const grpc::Status status = stub->Resolve(&context, request, &response);
    return status.ok() ? absl::OkStatus() : absl::UnavailableError(status.error_message());
  });
}

absl::Status RunCrowd(const Client& client, bool visit, int count) {
  std::vector<std::unique_ptr<Endpoint>> endpoints(count);
  for (int i = 0; i < count; ++i) {
    const std::string path = (visit ? "crowd/visitor-" : "crowd/held-") + std::to_string(i);
    RDMAD_ASSIGN_OR_RETURN(endpoints[i], Endpoint::Open(client, path));
  }
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int own = 0; own < count; ++own) {
    threads.emplace_back([&endpoint = *endpoints[own], own, visit, count] {
      absl::Status status = visit ? absl::OkStatus() : Answer(endpoint);
      for (int i = 0; status.ok() && i < count; ++i) {
        status = Ask(endpoint, "held-" + std::to_string((own + i) % count));
      }
      if (status.ok()) return;
      std::cerr << status.message() << '\n';
      std::_Exit(1);
    });
  }
  pause();
  return absl::OkStatus();
}

absl::Status Run(const std::string& mode, const std::string& place, double number) {
  if (mode == "serve") return Serve(place);
  if (mode == "call") return Call(place, number);
  if (mode == "first") return OpenAndAsk(place.c_str());
  RDMAD_ASSIGN_OR_RETURN(const Client client, Client::Connect({.run_directory = place}));
  if (mode == "hold" || mode == "visit") {
    return RunCrowd(client, mode == "visit", static_cast<int>(number));
  }
  if (mode == "batch") return Print(MeasureBatchRate(client, number));
  if (mode == "beside") {
    RDMAD_ASSIGN_OR_RETURN(const Client heavy, Client::Connect({.run_directory = place}));
    return Print(MeasureBesideFlood(client, heavy, static_cast<uint32_t>(number)));
  }
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint, Endpoint::Open(client, "bench/" + mode));
  if (mode == "sink") return Sink(*endpoint);
  if (mode == "pour") return Pour(*endpoint, 1 << 20, number);
  if (mode.starts_with("pour:")) return Pour(*endpoint, std::stoul(mode.substr(5)), number);
  if (mode == "spray") return Print(Stream(*endpoint, kPayloadBytes, number));
  if (mode == "echo") return Answer(*endpoint);
  return PrintMedian(number, [&] { return Ask(*endpoint, "echo"); });
}

}  // namespace
}  // namespace rdmad

int main(int argc, char** argv) {
  const absl::Status status = argc < 3
                                  ? absl::InvalidArgumentError("give a mode and a place")
                                  : rdmad::Run(argv[1], argv[2], argc > 3 ? std::stod(argv[3]) : 0);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
