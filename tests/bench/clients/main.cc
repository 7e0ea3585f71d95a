// Clients for the message benchmarks.
//
// Usage: message_clients [c] MODE PLACE [NUMBER [BYTES]]
//
// PLACE is a run directory, or empty for $RDMAD_SERVER. With `c`, the first six use the C API.
//
//   echo PLACE               answers as bench/echo, for ever
//   ask PLACE SECONDS BYTES  prints the median round trip to it, in microseconds
//   sink PLACE               receives as bench/sink, for ever
//   pour PLACE SECONDS BYTES prints the messages a second to it
//   pour-allocated ...       the same, from memory that the endpoint has allocated
//   sink-allocated ...       as sink, into such memory
//   first PLACE              with `c`: prints the microseconds to open and ask once
//   serve SOCKET             answers unary gRPC calls, for ever
//   call SOCKET SECONDS      prints the median time of one, in microseconds
//   hold PLACE COUNT         opens crowd/held-N and answers there, for ever
//   visit PLACE COUNT        greets each of those from as many endpoints, and stays
//   batch PLACE SECONDS      prints the rate of the batch interface
//   beside PLACE BYTES       prints a round trip's p99 beside a flood of that size
//   blocks PLACE COUNT BYTES grants those blocks as bench/blocks, for ever
//   write, read ...          as pour: print the bytes a second of transfers of those
//   answer PLACE             replies to calls as bench/answer, for ever
//   calls PLACE SECONDS      prints the calls a second to it
//   grpc-answer, grpc-calls  the same with asynchronous gRPC; PLACE is HOST:PORT
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <iostream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "tests/bench/clients/batch.h"
#include "tests/bench/clients/calls.h"
#include "tests/bench/clients/neighbours.h"
#include "tests/bench/clients/traffic.h"
#include "tests/bench/clients/transfers.h"

namespace rdmad {
namespace {

constexpr size_t kPayloadBytes = 64;

std::string PathOf(const std::string& mode) { return "bench/" + mode.substr(0, mode.find('-')); }

absl::Status Print(const absl::StatusOr<double>& figure) {
  if (figure.ok()) std::cout << *figure << '\n';
  return figure.status();
}

// Each process opens once, so that nothing is warm for `first`.
absl::StatusOr<double> RunOnC(const std::string& mode, const std::string& place, double seconds,
                              size_t bytes) {
  CCalls calls;
  const auto start = os::Clock::now();
  RDMAD_RETURN_IF_ERROR(
      CCalls::Check(rdmad_open(place.c_str(), PathOf(mode).c_str(), nullptr, &calls.endpoint)));
  const absl::Cleanup close = [&] { rdmad_free(calls.endpoint); };
  if (mode != "first") return RunTraffic(calls, mode, seconds, bytes);
  RDMAD_RETURN_IF_ERROR(Ask(calls, "echo", "hello"));
  return std::chrono::duration<double, std::micro>(os::Clock::now() - start).count();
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
  return Print(MedianTime(seconds, [&] {
    grpc::ClientContext context;
    v1::Member response;
    const grpc::Status status = stub->Resolve(&context, request, &response);
    return status.ok() ? absl::OkStatus() : absl::UnavailableError(status.error_message());
  }));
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
      const CppCalls calls{endpoint};
      absl::Status status = visit ? absl::OkStatus() : RunTraffic(calls, "echo", 0, 0).status();
      for (int i = 0; status.ok() && i < count; ++i) {
        status = Ask(calls, ("held-" + std::to_string((own + i) % count)).c_str(),
                     std::string(kPayloadBytes, 'x'));
      }
      if (status.ok()) return;
      std::cerr << status.message() << '\n';
      std::_Exit(1);
    });
  }
  pause();
  return absl::OkStatus();
}

absl::Status Run(std::vector<std::string> words) {
  const bool on_c = !words.empty() && words.front() == "c";
  if (on_c) words.erase(words.begin());
  if (words.size() < 2) return absl::InvalidArgumentError("give a mode and a place");
  const std::string& mode = words[0];
  const std::string& place = words[1];
  const double number = words.size() > 2 ? std::stod(words[2]) : 0;
  const size_t bytes = words.size() > 3 ? std::stoul(words[3]) : kPayloadBytes;
  if (on_c) return Print(RunOnC(mode, place, number, bytes));
  if (mode == "serve") return Serve(place);
  if (mode == "call") return Call(place, number);
  if (mode == "grpc-answer") return AnswerGrpcCalls(place);
  if (mode == "grpc-calls") return Print(MeasureGrpcCalls(place, number));
  RDMAD_ASSIGN_OR_RETURN(const Client client, Client::Connect({.run_directory = place}));
  if (mode == "hold" || mode == "visit") {
    return RunCrowd(client, mode == "visit", static_cast<int>(number));
  }
  if (mode == "batch") return Print(MeasureBatchRate(client, number));
  if (mode == "beside") {
    RDMAD_ASSIGN_OR_RETURN(const Client heavy, Client::Connect({.run_directory = place}));
    return Print(MeasureBesideFlood(client, heavy, static_cast<uint32_t>(number)));
  }
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint, Endpoint::Open(client, PathOf(mode)));
  if (mode == "blocks") return ServeBlocks(*endpoint, static_cast<size_t>(number), bytes);
  if (mode == "write" || mode == "read")
    return Print(MeasureTransfers(*endpoint, mode == "write", bytes, number));
  if (mode == "answer") return AnswerCalls(*endpoint);
  if (mode == "calls") return Print(MeasureCalls(*endpoint, number));
  return Print(RunTraffic(CppCalls{*endpoint}, mode, number, bytes));
}

}  // namespace
}  // namespace rdmad

int main(int argc, char** argv) {
  const absl::Status status = rdmad::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
