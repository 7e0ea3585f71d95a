// Much of one thing on one daemon, for the caller to weigh.
#include <grpcpp/grpcpp.h>

#include "absl/strings/str_cat.h"
#include "common/os/limits.h"
#include "rdmad/endpoint.h"
#include "tests/bench/directory_clients/measures.h"

namespace rdmad::bench {
namespace {

absl::StatusOr<double> TimeEach(size_t count, const std::function<absl::Status(size_t)>& open) {
  const auto start = std::chrono::steady_clock::now();
  for (size_t number = 0; number < count; ++number) RDMAD_RETURN_IF_ERROR(open(number));
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

absl::StatusOr<double> OpenEndpoints(const std::string& run_directory, size_t count,
                                     size_t group_size) {
  os::RaiseSoftLimits();
  RDMAD_ASSIGN_OR_RETURN(const Client client, Client::Connect({run_directory}));
  static auto& endpoints = *new std::vector<std::unique_ptr<Endpoint>>;
  return TimeEach(count, [&](size_t number) -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(
        endpoints.emplace_back(),
        Endpoint::Open(client, absl::StrCat("job-", number / group_size, "/rank-", number),
                       {.send_depth = 16, .receive_depth = 16}));
    return absl::OkStatus();
  });
}

absl::StatusOr<double> OpenWatches(const std::string& run_directory, size_t count) {
  v1::Directory::Stub stub(grpc::CreateChannel("unix:" + run_directory + "/admin.sock",
                                               grpc::InsecureChannelCredentials()));
  return TimeEach(count, [&](size_t number) {
    v1::WatchRequest request;
    request.set_group(absl::StrCat("job-", number));
    auto* stream = stub.Watch(new grpc::ClientContext, request).release();
    v1::WatchResponse snapshot;
    return stream->Read(&snapshot) ? absl::OkStatus()
                                   : absl::UnavailableError(stream->Finish().error_message());
  });
}

}  // namespace rdmad::bench
