#include "sdk/cpp/relay.h"

#include <utility>

#include "rdmad/addresses.h"
#include "sdk/cpp/c_types.h"

namespace rdmad::sdk {
namespace {

rdmad_peer ToC(const v1::Peer& peer) {
  return {peer.name().c_str(), sdk::ToC(FromMessage(peer.address()))};
}

v1::ExchangeRequest ToRequest(const rdmad_relay_item& item) {
  v1::ExchangeRequest request;
  request.set_unread(item.unread);
  const auto set_address = [&](v1::Peer& peer) {
    *peer.mutable_address() = ToMessage(FromC(item.peer.address));
  };
  switch (item.kind) {
    case RDMAD_RELAY_FIRST_PIECE:
      set_address(*request.mutable_piece()->mutable_peer());
      request.mutable_piece()->set_size(item.number);
      request.mutable_piece()->set_tag(item.version);
      request.mutable_piece()->set_kind(static_cast<v1::Piece::Kind>(item.status));
      [[fallthrough]];
    case RDMAD_RELAY_PIECE:
      request.mutable_piece()->set_data(item.data, item.size);
      break;
    case RDMAD_RELAY_CREDIT:
      request.set_credit(item.number);
      break;
    case RDMAD_RELAY_CONFIRM:
      request.set_confirm(item.number);
      break;
    case RDMAD_RELAY_FIND:
      request.set_find(item.peer.name);
      break;
    case RDMAD_RELAY_ABANDON:
      set_address(*request.mutable_abandon());
      break;
    case RDMAD_RELAY_STOP_RECEIVING:
      request.set_stop_receiving(true);
      break;
    default:
      request.set_leave(true);
  }
  return request;
}

}  // namespace

Relay::Relay(rdmad_relay* handle, v1::OpenEndpointRequest open,
             std::function<absl::StatusOr<Client>()> connect)
    : handle_(handle), open_(std::move(open)), reader_([this, connect = std::move(connect)] {
        if (const absl::StatusOr<Client> client = connect(); client.ok()) {
          Run(*client);
        } else {
          End(client.status());
        }
        finished_ = true;
      }) {}

Relay::~Relay() {
  {
    const std::lock_guard lock(mutex_);
    cancelled_ = true;
    if (context_ != nullptr) context_->TryCancel();
  }
  reader_.join();
  rdmad_relay_free(handle_);
}

void Relay::Run(const Client& client) {
  std::unique_lock lock(mutex_);
  context_ = client.NewContext(kNoDeadline);
  if (cancelled_) context_->TryCancel();
  lock.unlock();
  const std::unique_ptr<Stream> stream =
      v1::Messages::NewStub(client.channel())->Exchange(context_.get());
  std::thread writer(&Relay::WriteRequests, this, std::ref(*stream));
  for (v1::ExchangeResponse response; stream->Read(&response);) Deliver(response);

  const grpc::Status status = stream->Finish();
  lock.lock();
  const bool expected = cancelled_ || status.ok();
  lock.unlock();
  // Finding the cause can take seconds.
  End(expected ? absl::UnavailableError("the daemon has ended the call")
               : client.Translate(status));
  writer.join();
}

void Relay::WriteRequests(Stream& stream) {
  v1::ExchangeRequest request;
  *request.mutable_open() = open_;
  for (rdmad_relay_item item; stream.Write(request); request = ToRequest(item)) {
    if (rdmad_relay_next(handle_, &item) != RDMAD_OK) return static_cast<void>(stream.WritesDone());
  }
}

void Relay::Deliver(const v1::ExchangeResponse& response) {
  rdmad_relay_item item{};
  std::string description;
  std::string_view data;
  if (response.has_opened()) {
    const v1::ExchangeResponse::Opened& opened = response.opened();
    data = description = opened.endpoint().SerializeAsString();
    item = {.kind = RDMAD_RELAY_OPENED,
            .version = opened.version(),
            .number = opened.send_credit(),
            .peer = {.address = sdk::ToC(FromMessage(opened.endpoint().queue_pair().address()))}};
  } else if (response.has_piece()) {
    const v1::Piece& piece = response.piece();
    data = piece.data();
    item = {.kind = piece.has_peer() ? RDMAD_RELAY_FIRST_PIECE : RDMAD_RELAY_PIECE,
            .status = piece.kind(),
            .version = piece.tag(),
            .number = piece.size(),
            .peer = ToC(piece.peer())};
  } else if (response.has_outcome()) {
    const v1::ExchangeResponse::Outcome& outcome = response.outcome();
    data = outcome.status().message();
    item = {.kind = RDMAD_RELAY_OUTCOME,
            .status = outcome.reason(),
            .maybe_delivered = outcome.maybe_delivered(),
            .number = outcome.number()};
  } else if (response.has_found()) {
    data = response.found().status().message();
    item = {.kind = RDMAD_RELAY_FOUND,
            .status = response.found().reason(),
            .peer = ToC(response.found().peer())};
  } else if (response.has_unread()) {
    item = {.kind = RDMAD_RELAY_UNREAD,
            .number = response.unread().count(),
            .peer = ToC(response.unread().peer())};
  } else if (response.has_left()) {
    item.kind = RDMAD_RELAY_LEFT;
  } else {
    return;
  }
  item.data = data.data();
  item.size = data.size();
  rdmad_relay_deliver(handle_, &item);
}

void Relay::End(const absl::Status& status) {
  rdmad_relay_end(handle_, status.raw_code(), std::string(status.message()).c_str());
}

}  // namespace rdmad::sdk
