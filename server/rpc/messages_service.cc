// The gRPC gateway: each Exchange call is a client of this daemon, with an endpoint of the client
// core.
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include <array>
#include <deque>

#include "common/os/errors.h"
#include "rdmad/v1/messages.grpc.pb.h"
#include "server/rpc/attach_server.h"
#include "server/rpc/authenticator.h"
#include "server/rpc/endpoint_convert.h"
#include "server/rpc/exchange_convert.h"
#include "server/rpc/exchange_receiver.h"
#include "server/rpc/exchange_sender.h"
#include "server/rpc/open_streams.h"
#include "server/rpc/services.h"

namespace rdmad::rpc {
namespace {

constexpr int kCancellationCheckMilliseconds = 50;
constexpr std::chrono::seconds kClosedStreamPatience{10};

core::Options OptionsOf(const endpoints::EndpointRequest& request, ExchangeStream& stream) {
  const auto depth = [](uint32_t asked) { return asked == 0 ? 64 : std::min(asked, 256U); };
  core::Options options{.flags = RDMAD_CONFIRM_RECEIVES, .slot_bytes = 16 << 10};
  options.request.group.Set(request.group);
  options.request.name.Set(request.name);
  options.request.device.Set(request.device);
  options.request.blob.Set(request.blob);
  options.request.send_depth = depth(request.send_depth);
  options.request.receive_depth = depth(request.receive_depth);
  options.request.confirm_receives = 1;
  if (request.completion_vector) options.request.completion_vector = *request.completion_vector;
  options.on_refusal = [](const core::Error& reason) { spdlog::warn("{}", reason.text); };
  options.gateway_on_unread = [&stream](const core::Peer& peer, uint32_t count) {
    v1::ExchangeResponse response;
    *response.mutable_unread()->mutable_peer() = ToProto(peer.view());
    response.mutable_unread()->set_count(count);
    stream.Write(std::move(response));
  };
  return options;
}

// Moves one call's messages between its stream and its endpoint, on the handler's thread.
class ExchangeCall {
 public:
  ExchangeCall(grpc::ServerContext& context, ExchangeStream& stream, core::Endpoint& endpoint,
               uint32_t send_credit, int event)
      : context_(context),
        stream_(stream),
        endpoint_(endpoint),
        send_credit_(send_credit),
        event_(event),
        sender_(endpoint, send_credit),
        receiver_(endpoint) {}

  absl::Status Run() {
    std::array<pollfd, 2> watched{{{event_, POLLIN}, {-1, POLLIN}}};
    RDMAD_RETURN_IF_ERROR(ToStatus(endpoint_.EventDescriptor(watched[1].fd)));
    v1::ExchangeResponse response;
    response.mutable_opened()->mutable_endpoint()->ParseFromString(endpoint_.Description());
    response.mutable_opened()->set_send_credit(send_credit_);
    response.mutable_opened()->set_version(core::kExchangeVersion);
    stream_.Write(std::move(response));

    while (true) {
      eventfd_t events = 0;
      eventfd_read(event_, &events);
      endpoint_.Rearm();
      RDMAD_RETURN_IF_ERROR(ToStatus(endpoint_.Check()));
      RDMAD_RETURN_IF_ERROR(TakeRequests());
      const bool ended = requests_.empty() && stream_.Ended();
      if (ended) {
        sender_.EndInput();
        receiver_.EndInput();
      }
      sender_.Report(stream_);
      receiver_.Deliver(stream_);

      const bool listening = stream_.Listening();
      if (!listening && context_.IsCancelled()) {
        return absl::CancelledError("the call was cancelled");
      }
      if (ended) {
        if (sender_.idle() && !receiver_.mid_message()) return absl::OkStatus();
        RDMAD_RETURN_IF_ERROR(CheckNotStuck());
      }
      poll(watched.data(), watched.size(), listening ? -1 : kCancellationCheckMilliseconds);
    }
  }

 private:
  absl::Status TakeRequests() {
    // The second round is for what came while a message waited, whose event has been read.
    for (int round = 0; round < 2; ++round) {
      if (requests_.empty()) requests_ = stream_.TakeRequests();
      for (; !requests_.empty(); requests_.pop_front()) {
        const v1::ExchangeRequest& request = requests_.front();
        if (request.has_piece()) {
          // To wait is to leave the credits and confirms behind this piece unread. That is safe
          // only while no sender needs them: it could be the very peer that we would wait for.
          RDMAD_ASSIGN_OR_RETURN(const bool taken,
                                 sender_.Add(request.piece(), !receiver_.holds_messages()));
          if (!taken) return absl::OkStatus();
        } else {
          RDMAD_RETURN_IF_ERROR(Apply(request));
        }
        if (std::exchange(unread_, request.unread()) != unread_ || request.has_confirm()) {
          endpoint_.SetUnread(unread_);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status Apply(const v1::ExchangeRequest& request) {
    if (request.has_confirm()) return receiver_.Confirm(request.confirm());
    if (request.has_find()) return sender_.Find(request.find());
    if (request.has_abandon()) return sender_.Abandon(request.abandon());
    if (request.has_credit()) {
      receiver_.AddCredit(request.credit());
    } else if (request.has_stop_receiving()) {
      receiver_.Stop();
    } else if (request.has_leave()) {
      if (std::exchange(left_, true)) return absl::OkStatus();
      endpoint_.LeaveGroup();
      v1::ExchangeResponse response;
      response.set_left(true);
      stream_.Write(std::move(response));
    } else {
      return absl::InvalidArgumentError(
          request.has_open()
              ? "the call has its endpoint already; make another call for another endpoint"
              : "a request is empty; give it a piece, a credit or a confirm");
    }
    return absl::OkStatus();
  }

  // Two calls that have closed their streams without confirming each other's messages would wait
  // for their outcomes for ever.
  absl::Status CheckNotStuck() {
    const os::Clock::time_point now = os::Clock::now();
    if (!receiver_.holds_messages() || !stream_.HasRoom() || sender_.idle() ||
        std::exchange(last_reported_, sender_.reported()) != sender_.reported()) {
      stuck_since_.reset();
    }
    if (!stuck_since_) stuck_since_ = now;
    if (now - *stuck_since_ < kClosedStreamPatience) return absl::OkStatus();
    return absl::FailedPreconditionError(
        "the request stream was closed with received messages unconfirmed, and the call's own "
        "outcomes have stopped coming; confirm what arrives until they have come, and then close");
  }

  grpc::ServerContext& context_;
  ExchangeStream& stream_;
  core::Endpoint& endpoint_;
  const uint32_t send_credit_;
  const int event_;
  ExchangeSender sender_;
  ExchangeReceiver receiver_;
  std::deque<v1::ExchangeRequest> requests_;
  uint32_t unread_ = 0;
  bool left_ = false;
  uint64_t last_reported_ = 0;
  std::optional<os::Clock::time_point> stuck_since_;
};

class MessagesService final : public v1::Messages::Service {
 public:
  MessagesService(const Backends& backends, const Authenticator& authenticator)
      : backends_(backends), authenticator_(authenticator) {}

  grpc::Status Exchange(grpc::ServerContext* context, ExchangeStream::Grpc* grpc) override {
    const absl::StatusOr<access::Principal> who = authenticator_.IdentifyOwner(*context);
    if (!who.ok()) return ToGrpc(who.status());
    return ToGrpc(
        backends_.sessions.Run(*context, *who, [&] { return Serve(*context, *grpc, *who); }));
  }

 private:
  // It holds a thread, so it counts as a session even before it has one.
  absl::Status ReadFirst(ExchangeStream::Grpc& grpc, const access::Principal& who,
                         v1::ExchangeRequest& first) {
    resources::Charge waiting(endpoints::AccountIn(backends_.manager.accounts(), who));
    RDMAD_RETURN_IF_ERROR(waiting.Add(resources::Quota::kSessions));
    if (grpc.Read(&first) && first.has_open()) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "the call has no endpoint yet; make `open` its first request");
  }

  absl::Status Serve(grpc::ServerContext& context, ExchangeStream::Grpc& grpc,
                     const access::Principal& who) {
    v1::ExchangeRequest first;
    RDMAD_RETURN_IF_ERROR(ReadFirst(grpc, who, first));
    const os::Descriptor event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!event.valid()) return os::LastError("cannot make an eventfd");
    RDMAD_ASSIGN_OR_RETURN(const endpoints::EndpointRequest request, FromProto(first.open()));
    if (!request.messages) {
      return absl::InvalidArgumentError(
          "Exchange carries no datagrams; leave `service` out, or choose SERVICE_MESSAGES");
    }
    RDMAD_RETURN_IF_ERROR(endpoints::Validate(request));

    ExchangeStream stream(context, grpc, event.get());
    absl::Status status = Carry(context, stream, who, OptionsOf(request, stream), event.get());
    stream.Finish(status);
    return status;
  }

  // Returns with the endpoint closed, since the client may be slow to read the last responses.
  absl::Status Carry(grpc::ServerContext& context, ExchangeStream& stream,
                     const access::Principal& who, const core::Options& options, int event) {
    RDMAD_ASSIGN_OR_RETURN(os::Descriptor socket,
                           backends_.attach.Connect(who, "gRPC message stream, " + ToString(who)));
    std::shared_ptr<core::Session> session;
    RDMAD_RETURN_IF_ERROR(ToStatus(core::Session::Adopt(std::move(socket), session)));
    std::shared_ptr<core::Endpoint> endpoint;
    RDMAD_RETURN_IF_ERROR(
        ToStatus(core::Endpoint::Open(options, session, core::Deadline(RDMAD_FOREVER), endpoint)));
    absl::Status status =
        ExchangeCall(context, stream, *endpoint, options.request.send_depth, event).Run();
    // What the client confirmed before an error or a cancellation still counts.
    static_cast<void>(endpoint->Shutdown(core::Deadline(0)));
    endpoint->Free();
    return status;
  }

  const Backends& backends_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeMessagesService(const Backends& backends,
                                                   const Authenticator& authenticator) {
  return std::make_unique<MessagesService>(backends, authenticator);
}

}  // namespace rdmad::rpc
