#include "server/gateway/work_service.h"

#include <cstring>

#include "rdmad/v1/work.grpc.pb.h"
#include "server/gateway/completion_calls.h"
#include "server/rpc/support/paging.h"
#include "server/rpc/support/resource_convert.h"

namespace rdmad::rpc {
namespace {

using Work = v1::Work;

class WorkService final
    : public Work::WithCallbackMethod_Poll<
          Work::WithCallbackMethod_Follow<Work::WithCallbackMethod_Arm<Work::Service>>> {
 public:
  WorkService(resources::Resources& resources, LongCalls& waits, const Authenticator& authenticator)
      : posting_(resources.posting()),
        polling_(resources.polling()),
        waits_(waits),
        authenticator_(authenticator) {}

  grpc::Status ReadRegion(grpc::ServerContext* context, const v1::ReadRegionRequest* request,
                          v1::RegionData* response) override {
    return authenticator_.Serve(*context, [&](const resources::Caller& caller) -> absl::Status {
      constexpr uint64_t kMostBytes = 2 << 20;
      RDMAD_ASSIGN_OR_RETURN(const auto bytes,
                             posting_.MapRange(caller, FromProto(request->memory_region()),
                                               request->offset(), request->length()));
      response->set_data(bytes.get(), std::min(request->length(), kMostBytes));
      return absl::OkStatus();
    });
  }

  grpc::Status WriteRegion(grpc::ServerContext* context, const v1::WriteRegionRequest* request,
                           v1::Written*) override {
    return authenticator_.Serve(*context, [&](const resources::Caller& caller) -> absl::Status {
      const std::string& data = request->data();
      RDMAD_ASSIGN_OR_RETURN(const auto bytes,
                             posting_.MapRange(caller, FromProto(request->memory_region()),
                                               request->offset(), data.size()));
      std::memcpy(bytes.get(), data.data(), data.size());
      return absl::OkStatus();
    });
  }

  grpc::Status PostSends(grpc::ServerContext* context, const v1::PostSendsRequest* request,
                         v1::Posted* response) override {
    return Post<resources::SendRequest>(*context, request->queue_pair(), request->sends(),
                                        *response);
  }

  grpc::Status PostReceives(grpc::ServerContext* context, const v1::PostReceivesRequest* request,
                            v1::Posted* response) override {
    return Post<resources::WorkRequest>(*context, request->queue_pair(), request->receives(),
                                        *response);
  }

  grpc::Status FlushQueuePair(grpc::ServerContext* context, const v1::ObjectRef* ref,
                              v1::Completions* response) override {
    return authenticator_.Serve(*context, [&](const resources::Caller& caller) -> absl::Status {
      RDMAD_ASSIGN_OR_RETURN(const auto flushed, polling_.Flush(caller, FromProto(*ref)));
      // The rest would not fit in one answer. Poll gives them all.
      *response =
          ToProto(std::span(flushed).first(std::min<size_t>(flushed.size(), kMostCompletions)));
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* Poll(grpc::CallbackServerContext* context,
                                 const v1::PollRequest* request,
                                 v1::Completions* response) override {
    const uint32_t count =
        request->count() != 0 ? std::min(request->count(), kMostCompletions) : kMostCompletions;
    return (new PollCall(waits_, polling_, FromProto(request->completion_queue()), count,
                         request->wait_seconds(),
                         [response](const auto& found) { *response = ToProto(found.completions); }))
        ->Start(authenticator_, *context);
  }

  grpc::ServerUnaryReactor* Arm(grpc::CallbackServerContext* context, const v1::ArmRequest* request,
                                v1::Armed* response) override {
    return (new PollCall(waits_, polling_, FromProto(request->completion_queue()), /*count=*/0,
                         request->wait_seconds(),
                         [response](const auto& found) { response->set_ready(found.ready); }))
        ->Start(authenticator_, *context);
  }

  grpc::ServerWriteReactor<v1::Completions>* Follow(grpc::CallbackServerContext* context,
                                                    const v1::ObjectRef* ref) override {
    return (new FollowCall(waits_, *context, polling_, FromProto(*ref)))
        ->Start(authenticator_, *context);
  }

  grpc::Status InspectQueuePair(grpc::ServerContext* context, const v1::ObjectRef* ref,
                                v1::QueuePairState* response) override {
    return authenticator_.Serve(*context, [&](const resources::Caller& caller) -> absl::Status {
      RDMAD_ASSIGN_OR_RETURN(const auto state, polling_.InspectQueuePair(caller, FromProto(*ref)));
      *response = ToProto(state);
      return absl::OkStatus();
    });
  }

  grpc::Status InspectCompletionQueue(grpc::ServerContext* context, const v1::ObjectRef* ref,
                                      v1::CompletionQueueState* response) override {
    return authenticator_.Serve(*context, [&](const resources::Caller& caller) -> absl::Status {
      RDMAD_ASSIGN_OR_RETURN(const auto state,
                             polling_.InspectCompletionQueue(caller, FromProto(*ref)));
      *response = ToProto(state);
      return absl::OkStatus();
    });
  }

 private:
  template <typename Request, typename Messages>
  grpc::Status Post(grpc::ServerContext& context, const v1::ObjectRef& queue,
                    const Messages& messages, v1::Posted& response) {
    return authenticator_.Serve(context, [&](const resources::Caller& caller) -> absl::Status {
      RDMAD_RETURN_IF_ERROR(CheckBatchSize(messages.size()));
      std::vector<Request> requests;
      for (const auto& message : messages) {
        RDMAD_ASSIGN_OR_RETURN(requests.emplace_back(), FromProto(message));
      }
      RDMAD_ASSIGN_OR_RETURN(const uint32_t room,
                             posting_.Post<Request>(caller, FromProto(queue), requests));
      response.set_room(room);
      return absl::OkStatus();
    });
  }

  resources::Posting& posting_;
  resources::Polling& polling_;
  LongCalls& waits_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkService(resources::Resources& resources, LongCalls& waits,
                                               const Authenticator& authenticator) {
  return std::make_unique<WorkService>(resources, waits, authenticator);
}

}  // namespace rdmad::rpc
