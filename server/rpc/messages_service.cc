#include <sys/eventfd.h>

#include <array>
#include <deque>

#include "common/os/errors.h"
#include "rdmad/v1/messages.grpc.pb.h"
#include "server/rpc/authenticator.h"
#include "server/rpc/convert.h"
#include "server/rpc/endpoint_convert.h"
#include "server/rpc/exchange_receiver.h"
#include "server/rpc/exchange_sender.h"
#include "server/rpc/services.h"

namespace rdmad::rpc {
namespace {

constexpr int kCancellationCheckMilliseconds = 50;
constexpr std::chrono::seconds kLastConfirmsTimeout{1};
constexpr std::chrono::seconds kClosedStreamPatience{10};

// Moves one call's messages between its stream and its rings, on the handler's thread.
class ExchangeCall {
 public:
  ExchangeCall(const Backends& backends, grpc::ServerContext& context, ExchangeStream& stream,
               ExchangeEndpoint& endpoint, int event)
      : context_(context),
        stream_(stream),
        endpoint_(endpoint),
        event_(event),
        peers_(backends, endpoint, [&context] { return context.IsCancelled(); }),
        sender_(endpoint, peers_),
        receiver_(endpoint, peers_) {}

  // Returns with the endpoint closed.
  absl::Status Run() {
    v1::ExchangeResponse response;
    *response.mutable_opened()->mutable_endpoint() = ToProto(endpoint_.info());
    response.mutable_opened()->set_send_credit(endpoint_.max_sends());
    stream_.Write(std::move(response));

    absl::Status status = Serve();
    FinishConfirms().IgnoreError();  // Their senders then hear that the endpoint has closed.
    endpoint_.Close();
    return status;
  }

 private:
  absl::Status Serve() {
    while (true) {
      eventfd_t events = 0;
      eventfd_read(event_, &events);
      RDMAD_RETURN_IF_ERROR(TakeCompletions());
      RDMAD_RETURN_IF_ERROR(TakeRequests());
      const bool ended = requests_.empty() && stream_.Ended();
      if (ended) {
        sender_.EndInput();
        receiver_.EndInput();
      }
      sender_.Report(stream_);
      receiver_.Deliver(stream_);
      endpoint_.Flush();

      const bool listening = stream_.Listening();
      if (!listening && context_.IsCancelled()) {
        return absl::CancelledError("the call was cancelled");
      }
      if (ended) {
        if (sender_.idle() && !receiver_.confirming() && !receiver_.mid_message()) break;
        RDMAD_RETURN_IF_ERROR(CheckNotStuck());
      }
      RDMAD_RETURN_IF_ERROR(
          endpoint_.Sleep(event_, listening ? -1 : kCancellationCheckMilliseconds));
    }
    return absl::OkStatus();
  }

  absl::Status TakeCompletions() {
    std::array<rings::Completion, 64> batch;
    while (const size_t count = endpoint_.Poll(batch)) {
      for (const rings::Completion& completion : std::span(batch).first(count)) {
        if (completion.opcode == rings::Opcode::kSend) {
          sender_.OnCompletion(completion);
        } else {
          RDMAD_RETURN_IF_ERROR(receiver_.OnCompletion(completion));
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status TakeRequests() {
    // The second round is for what came while a message waited, whose event has been read.
    for (int round = 0; round < 2; ++round) {
      if (requests_.empty()) requests_ = stream_.TakeRequests();
      for (; !requests_.empty(); requests_.pop_front()) {
        // To wait is to leave the credits and confirms behind this piece unread. That is safe only
        // while no sender needs them: it could be the very peer that we would wait for.
        if (sender_.ShouldWait(requests_.front().piece()) && !receiver_.holds_messages()) {
          return absl::OkStatus();
        }
        RDMAD_RETURN_IF_ERROR(Apply(requests_.front()));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Apply(const v1::ExchangeRequest& request) {
    if (request.has_piece()) return sender_.Add(request.piece());
    if (request.has_confirm()) return receiver_.Confirm(request.confirm());
    if (request.has_credit()) {
      receiver_.AddCredit(request.credit());
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(
        request.has_open()
            ? "the call has its endpoint already; make another call for another endpoint"
            : "a request is empty; give it a piece, a credit or a confirm");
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

  // What the client confirmed before an error or a cancellation still counts.
  absl::Status FinishConfirms() {
    const os::Clock::time_point give_up = os::Clock::now() + kLastConfirmsTimeout;
    while (receiver_.confirming() && os::Clock::now() < give_up) {
      endpoint_.Flush();
      RDMAD_RETURN_IF_ERROR(endpoint_.Sleep(-1, kCancellationCheckMilliseconds));
      RDMAD_RETURN_IF_ERROR(TakeCompletions());
    }
    return absl::OkStatus();
  }

  grpc::ServerContext& context_;
  ExchangeStream& stream_;
  ExchangeEndpoint& endpoint_;
  const int event_;
  ExchangePeers peers_;
  ExchangeSender sender_;
  ExchangeReceiver receiver_;
  std::deque<v1::ExchangeRequest> requests_;
  uint64_t last_reported_ = 0;
  std::optional<os::Clock::time_point> stuck_since_;
};

class MessagesService final : public v1::Messages::Service {
 public:
  MessagesService(const Backends& backends, const Authenticator& authenticator)
      : backends_(backends), authenticator_(authenticator) {}

  grpc::Status Exchange(grpc::ServerContext* context, ExchangeStream::Grpc* grpc) override {
    return ToGrpc(Serve(*context, *grpc));
  }

 private:
  absl::Status Serve(grpc::ServerContext& context, ExchangeStream::Grpc& grpc) {
    RDMAD_RETURN_IF_ERROR(authenticator_.IdentifyOwner(context).status());
    v1::ExchangeRequest first;
    if (!grpc.Read(&first) || !first.has_open()) {
      return absl::InvalidArgumentError(
          "the call has no endpoint yet; make `open` its first request");
    }
    const os::Descriptor event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!event.valid()) return os::LastError("cannot make an eventfd");
    RDMAD_ASSIGN_OR_RETURN(const endpoints::EndpointRequest request, FromProto(first.open()));
    // Again, since the certificate may have expired while the call waited for its first request.
    RDMAD_ASSIGN_OR_RETURN(const access::Principal who, authenticator_.IdentifyOwner(context));
    RDMAD_RETURN_IF_ERROR(backends_.rules.CheckUse(who, request.group, !request.name.empty()));
    RDMAD_ASSIGN_OR_RETURN(auto endpoint, ExchangeEndpoint::Open(backends_, who, request));

    ExchangeStream stream(context, grpc, event.get());
    absl::Status status = ExchangeCall(backends_, context, stream, *endpoint, event.get()).Run();
    endpoint = nullptr;  // The client may be slow to read the last responses.
    stream.Finish(status);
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
