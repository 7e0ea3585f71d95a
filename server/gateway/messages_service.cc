#include "server/gateway/messages_service.h"

#include <spdlog/spdlog.h>

#include <deque>

#include "rdmad/v1/messages.grpc.pb.h"
#include "server/gateway/exchange_convert.h"
#include "server/gateway/exchange_receiver.h"
#include "server/gateway/exchange_sender.h"
#include "server/rpc/support/endpoint_convert.h"

namespace rdmad::rpc {
namespace {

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

// Moves one call's messages between its stream and its endpoint.
class ExchangeCall final : public ExchangeStream {
 public:
  ExchangeCall(grpc::CallbackServerContext& context, const Gateway& gateway)
      : ExchangeStream(gateway.calls, context, kMostQueuedMessages), gateway_(gateway) {}

 private:
  Progress Advance() override {
    RDMAD_RETURN_IF_ERROR(opened_);
    if (!sender_) return AwaitOpen();
    endpoint_->Rearm();
    RDMAD_RETURN_IF_ERROR(ToStatus(endpoint_->Check()));
    RDMAD_RETURN_IF_ERROR(ApplyRequests());
    const bool ended = requests_.empty() && Ended();
    if (ended) {
      sender_->EndInput();
      receiver_->EndInput();
    }
    sender_->Report(*this);
    receiver_->Deliver(*this);
    if (ended) {
      if (sender_->idle() && !receiver_->mid_message()) return absl::OkStatus();
      RDMAD_RETURN_IF_ERROR(CheckNotStuck());
    }
    endpoint_event_->RunWhenReadable();
    return kGoesOn;
  }

  Progress AwaitOpen() {
    // It counts as a session even before it has one.
    if (unopened_.account() == nullptr) {
      unopened_ = access::Charge(gateway_.accounts.Of(caller()));
      RDMAD_RETURN_IF_ERROR(unopened_.Add(access::Quota::kSessions));
    }
    requests_ = TakeRequests();
    if (requests_.empty() && !Ended()) return kGoesOn;
    unopened_ = {};
    if (requests_.empty() || !requests_.front().has_open()) {
      return absl::InvalidArgumentError(
          "the call has no endpoint yet; make `open` its first request");
    }
    RDMAD_ASSIGN_OR_RETURN(const endpoints::EndpointRequest request,
                           FromProto(requests_.front().open()));
    requests_.pop_front();
    if (!request.messages) {
      return absl::InvalidArgumentError(
          "Exchange carries no datagrams; leave `service` out, or choose SERVICE_MESSAGES");
    }
    RDMAD_RETURN_IF_ERROR(endpoints::Validate(request));
    Offload([this, options = OptionsOf(request, *this)] { opened_ = Open(options); });
    return kGoesOn;
  }

  absl::Status Open(const core::Options& options) {
    RDMAD_ASSIGN_OR_RETURN(
        os::Descriptor socket,
        gateway_.connect(caller(), "gRPC message stream, " + ToString(caller())));
    std::shared_ptr<core::Session> session;
    RDMAD_RETURN_IF_ERROR(ToStatus(core::Session::Adopt(std::move(socket), session)));
    RDMAD_RETURN_IF_ERROR(ToStatus(GatewayEndpoint::Open(options, session, endpoint_)));
    OffloadAtEnd([this] { Close(); });
    int descriptor = -1;
    RDMAD_RETURN_IF_ERROR(ToStatus(endpoint_->EventDescriptor(descriptor)));
    endpoint_event_.emplace(
        loop(), [this] { Wake(); }, descriptor);
    sender_.emplace(*endpoint_, options.request.send_depth);
    receiver_.emplace(*endpoint_);

    v1::ExchangeResponse response;
    response.mutable_opened()->mutable_endpoint()->ParseFromString(endpoint_->Description());
    response.mutable_opened()->set_send_credit(options.request.send_depth);
    response.mutable_opened()->set_version(core::kExchangeVersion);
    Write(std::move(response));
    return absl::OkStatus();
  }

  // What the client confirmed before an error or a cancellation still counts.
  void Close() {
    endpoint_event_.reset();
    sender_.reset();
    receiver_.reset();
    static_cast<void>(endpoint_->Shutdown(core::Deadline(0)));
    std::exchange(endpoint_, nullptr)->Free();
  }

  absl::Status ApplyRequests() {
    // The second round is for what came while a message waited.
    for (int round = 0; round < 2; ++round) {
      if (requests_.empty()) requests_ = TakeRequests();
      for (; !requests_.empty(); requests_.pop_front()) {
        const v1::ExchangeRequest& request = requests_.front();
        if (request.has_piece()) {
          // To wait is to leave the credits and confirms behind this piece unread. That is safe
          // only while no sender needs them: it could be the very peer that we would wait for.
          RDMAD_ASSIGN_OR_RETURN(const bool taken,
                                 sender_->Add(request.piece(), !receiver_->holds_messages()));
          if (!taken) return absl::OkStatus();
        } else {
          RDMAD_RETURN_IF_ERROR(Apply(request));
        }
        if (std::exchange(unread_, request.unread()) != unread_ || request.has_confirm()) {
          endpoint_->SetUnread(unread_);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status Apply(const v1::ExchangeRequest& request) {
    if (request.has_confirm()) return receiver_->Confirm(request.confirm());
    if (request.has_find()) return sender_->Find(request.find());
    if (request.has_abandon()) return sender_->Abandon(request.abandon());
    if (request.has_credit()) {
      receiver_->AddCredit(request.credit());
    } else if (request.has_stop_receiving()) {
      receiver_->Stop();
    } else if (request.has_leave()) {
      if (std::exchange(left_, true)) return absl::OkStatus();
      Offload([this] {
        endpoint_->LeaveGroup();
        v1::ExchangeResponse response;
        response.set_left(true);
        Write(std::move(response));
      });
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
    if (!receiver_->holds_messages() || !HasRoom() || sender_->idle() ||
        std::exchange(last_reported_, sender_->reported()) != sender_->reported()) {
      stuck_since_.reset();
    }
    if (!stuck_since_) stuck_since_ = now;
    WakeWithin(std::chrono::milliseconds(250));
    if (now - *stuck_since_ < kClosedStreamPatience) return absl::OkStatus();
    return absl::FailedPreconditionError(
        "the request stream was closed with received messages unconfirmed, and the call's own "
        "outcomes have stopped coming; confirm what arrives until they have come, and then close");
  }

  const Gateway& gateway_;
  access::Charge unopened_;
  absl::Status opened_;
  std::shared_ptr<GatewayEndpoint> endpoint_;
  std::optional<runtime::Event> endpoint_event_;
  std::optional<ExchangeSender> sender_;
  std::optional<ExchangeReceiver> receiver_;
  std::deque<v1::ExchangeRequest> requests_;
  uint32_t unread_ = 0;
  bool left_ = false;
  uint64_t last_reported_ = 0;
  std::optional<os::Clock::time_point> stuck_since_;
};

class MessagesService final : public v1::Messages::CallbackService {
 public:
  MessagesService(const Gateway& gateway, const Authenticator& authenticator)
      : gateway_(gateway), authenticator_(authenticator) {}

  grpc::ServerBidiReactor<v1::ExchangeRequest, v1::ExchangeResponse>* Exchange(
      grpc::CallbackServerContext* context) override {
    return (new ExchangeCall(*context, gateway_))->Start(authenticator_.IdentifyOwner(*context));
  }

 private:
  const Gateway& gateway_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeMessagesService(const Gateway& gateway,
                                                   const Authenticator& authenticator) {
  return std::make_unique<MessagesService>(gateway, authenticator);
}

}  // namespace rdmad::rpc
