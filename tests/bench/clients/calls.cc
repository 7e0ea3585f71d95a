#include "tests/bench/clients/calls.h"

#include <grpcpp/grpcpp.h>

#include "tests/bench/clients/traffic.h"

namespace rdmad {
namespace {

constexpr size_t kCallBytes = 64;
constexpr size_t kCallsInFlight = 64;

struct ServedCall {
  grpc::ServerContext context;
  v1::ResolveRequest request;
  grpc::ServerAsyncResponseWriter<v1::Member> writer{&context};
  bool answered = false;
};

struct MadeCall {
  grpc::ClientContext context;
  v1::Member response;
  grpc::Status status;
  bool ended = false;
};

}  // namespace

absl::Status AnswerCalls(Endpoint& endpoint) {
  for (;;) {
    RDMAD_ASSIGN_OR_RETURN(const Message request, endpoint.Receive());
    RDMAD_RETURN_IF_ERROR(endpoint.Reply(request, request.data));
  }
}

absl::StatusOr<double> MeasureCalls(Endpoint& endpoint, double seconds) {
  const std::string request(kCallBytes, 'x');
  return RateInFlight(
      kCallsInFlight, seconds, [&] { return endpoint.StartCall("answer", request); },
      [](PendingCall& call) { return call.Wait().status(); });
}

absl::Status AnswerGrpcCalls(const std::string& address) {
  v1::Directory::WithAsyncMethod_Resolve<v1::Directory::Service> service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials());
  builder.RegisterService(&service);
  const std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  const auto expect = [&](std::optional<ServedCall>& slot) {
    slot.emplace();
    service.RequestResolve(&slot->context, &slot->request, &slot->writer, queue.get(), queue.get(),
                           &slot);
  };
  std::vector<std::optional<ServedCall>> slots(2 * kCallsInFlight);
  std::ranges::for_each(slots, expect);
  void* tag = nullptr;
  for (bool ok = false; queue->Next(&tag, &ok);) {
    auto& slot = *static_cast<std::optional<ServedCall>*>(tag);
    if (!ok || std::exchange(slot->answered, true)) {
      expect(slot);
      continue;
    }
    v1::Member response;
    response.set_name(slot->request.name());
    slot->writer.Finish(response, grpc::Status::OK, tag);
  }
  return absl::OkStatus();
}

absl::StatusOr<double> MeasureGrpcCalls(const std::string& address, double seconds) {
  const auto stub =
      v1::Directory::NewStub(grpc::CreateChannel(address, grpc::InsecureChannelCredentials()));
  grpc::CompletionQueue queue;
  v1::ResolveRequest request;
  request.set_name(std::string(kCallBytes, 'x'));
  const auto start = [&]() -> absl::StatusOr<std::unique_ptr<MadeCall>> {
    auto call = std::make_unique<MadeCall>();
    stub->AsyncResolve(&call->context, request, &queue)
        ->Finish(&call->response, &call->status, call.get());
    return call;
  };
  const auto finish = [&](const std::unique_ptr<MadeCall>& call) {
    void* tag = nullptr;
    for (bool ok = false; !call->ended && queue.Next(&tag, &ok);)
      static_cast<MadeCall*>(tag)->ended = true;
    return call->status.ok() ? absl::OkStatus()
                             : absl::UnavailableError(call->status.error_message());
  };
  return RateInFlight(kCallsInFlight, seconds, start, finish);
}

}  // namespace rdmad
