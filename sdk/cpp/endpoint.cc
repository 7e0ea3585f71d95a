#include "rdmad/endpoint.h"

#include <thread>
#include <utility>

#include "common/base/text.h"
#include "sdk/cpp/datagram_endpoint.h"
#include "sdk/cpp/explain.h"
#include "sdk/cpp/message_endpoint.h"
#include "sdk/cpp/open_request.h"
#include "sdk/cpp/process.h"
#include "sdk/cpp/remote_endpoint.h"
#include "sdk/cpp/retry.h"

namespace rdmad {
namespace {

auto CopyOf(std::string_view data) {
  return [data](std::span<char> buffer) { data.copy(buffer.data(), buffer.size()); };
}

absl::StatusOr<std::unique_ptr<sdk::Carrier>> NewCarrier(const Client& client,
                                                         std::string_view path,
                                                         const EndpointOptions& options) {
  RDMAD_RETURN_IF_ERROR(sdk::CheckNotForked());
  RDMAD_ASSIGN_OR_RETURN(v1::OpenEndpointRequest request, sdk::OpenRequest(path, options));
  const bool messages = options.service != v1::SERVICE_DATAGRAMS;
  if (messages) sdk::MessageEndpoint::SetSizes(request);
  if (messages && client.remote()) return sdk::RemoteEndpoint::Connect(client, request, options);

  RDMAD_ASSIGN_OR_RETURN(auto raw, RawEndpoint::Open(client, request, options.spin));
  std::unique_ptr<sdk::LocalCarrier> carrier;
  if (messages) {
    carrier = std::make_unique<sdk::MessageEndpoint>(std::move(raw), options);
  } else {
    carrier = std::make_unique<sdk::DatagramEndpoint>(std::move(raw));
  }
  // Only now, with receives posted: a peer may send as soon as it sees the name.
  if (!request.name().empty()) RDMAD_RETURN_IF_ERROR(carrier->raw().Join());
  return carrier;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(const Client& client,
                                                         std::string_view path,
                                                         const EndpointOptions& options) {
  std::unique_ptr<Endpoint> endpoint(new Endpoint(client, path, options));
  RDMAD_RETURN_IF_ERROR(endpoint->OpenCarrier());
  return endpoint;
}

Endpoint::Endpoint(Client client, std::string_view path, EndpointOptions options)
    : client_(std::move(client)), path_(path), options_(std::move(options)) {}

Endpoint::~Endpoint() {
  if (sdk::Forked()) return;  // The carrier is the parent's.
  if (const absl::Status status = Close(); !status.ok()) sdk::WarnOfFailedSends(status);
}

absl::Status Endpoint::OpenCarrier() {
  RDMAD_ASSIGN_OR_RETURN(auto opened, NewCarrier(client_, path_, options_));
  description_ = opened->description();
  carrier_ = opened.release();
  if (interrupted_.exchange(false)) Interrupt();
  return absl::OkStatus();
}

absl::Status Endpoint::Close() {
  RDMAD_RETURN_IF_ERROR(sdk::CheckNotForked());
  if (const std::unique_ptr<sdk::Carrier> last{carrier_.exchange(nullptr)}) {
    while (interrupting_ != 0) std::this_thread::yield();
    unreported_.Update(last->Finish());
    last_totals_ = last->totals();
  }
  kept_.clear();
  return std::exchange(unreported_, {});
}

absl::Status Endpoint::Reopen(Deadline deadline) {
  RDMAD_RETURN_IF_ERROR(sdk::CheckNotForked());
  // Their senders have been told that these arrived.
  std::deque<Message> arrived;
  for (size_t room = kept_.size() + description_.queue_pair().receive_depth(); room != 0; --room) {
    absl::StatusOr<Message> message = Receive(kNoWait);
    if (!message.ok()) break;
    arrived.push_back(*std::move(message));
  }
  unreported_ = Close();
  kept_ = std::move(arrived);

  for (sdk::Retry retry(deadline);;) {
    if (interrupted_.exchange(false)) return absl::CancelledError("the wait was interrupted");
    absl::StatusOr<Client> client = client_.Reconnect(kNoWait);
    if (client.ok()) client_ = *client;
    absl::Status status = client.ok() ? OpenCarrier() : client.status();
    const bool passing = absl::IsUnavailable(status) || absl::IsAlreadyExists(status);
    if (!passing || !retry.Pause()) return status;
  }
}

absl::StatusOr<sdk::Carrier*> Endpoint::carrier() const {
  RDMAD_RETURN_IF_ERROR(sdk::CheckNotForked());
  sdk::Carrier* open = carrier_.load(std::memory_order_relaxed);  // Only this thread writes it.
  if (open == nullptr) return sdk::ClosedError();
  return open;
}

// An empty name would otherwise mean "by address".
absl::Status Endpoint::CheckName(std::string_view name) const {
  if (!name.empty()) return absl::OkStatus();
  const absl::Status status = ValidateName("peer name", name);
  return options_.service != v1::SERVICE_DATAGRAMS ? sdk::NotDelivered(status) : status;
}

absl::Status Endpoint::Transmit(const Peer& peer, size_t size, Fill fill,
                                std::optional<Deadline> deadline, bool wait) {
  const absl::StatusOr<sdk::Carrier*> open = carrier();
  if (!open.ok()) return sdk::NotDelivered(open.status());
  return (*open)->Transmit({peer, size, fill, deadline, wait});
}

absl::Status Endpoint::Send(std::string_view name, std::string_view data,
                            std::optional<Deadline> deadline) {
  RDMAD_RETURN_IF_ERROR(CheckName(name));
  return Send(Peer{.name = std::string(name)}, data, deadline);
}

absl::Status Endpoint::Send(const Peer& peer, std::string_view data,
                            std::optional<Deadline> deadline) {
  return Transmit(peer, data.size(), CopyOf(data), deadline, /*wait=*/true);
}

absl::Status Endpoint::Post(std::string_view name, std::string_view data,
                            std::optional<Deadline> deadline) {
  RDMAD_RETURN_IF_ERROR(CheckName(name));
  return Post(Peer{.name = std::string(name)}, data, deadline);
}

absl::Status Endpoint::Post(const Peer& peer, std::string_view data,
                            std::optional<Deadline> deadline) {
  return PostInPlace(peer, data.size(), CopyOf(data), deadline);
}

absl::Status Endpoint::PostInPlace(const Peer& peer, size_t size, Fill fill,
                                   std::optional<Deadline> deadline) {
  return Transmit(peer, size, fill, deadline, /*wait=*/false);
}

absl::Status Endpoint::Flush(std::optional<Deadline> deadline) {
  if (!unreported_.ok()) return std::exchange(unreported_, {});
  RDMAD_ASSIGN_OR_RETURN(sdk::Carrier* const open, carrier());
  return open->Flush(deadline);
}

absl::StatusOr<Message> Endpoint::Receive(Deadline deadline) {
  RDMAD_ASSIGN_OR_RETURN(MessageView view, ReceiveInPlace(deadline));
  Message message{std::string(view.data), std::move(view.peer)};
  if (const auto open = carrier(); open.ok()) (*open)->ReleaseView();
  return message;
}

absl::StatusOr<MessageView> Endpoint::ReceiveInPlace(Deadline deadline) {
  if (!kept_.empty() && !sdk::Forked()) [[unlikely]] {
    viewed_ = std::move(kept_.front());
    kept_.pop_front();
    return MessageView{viewed_.data, viewed_.peer};
  }
  if (!viewed_.data.empty()) std::string().swap(viewed_.data);
  RDMAD_ASSIGN_OR_RETURN(sdk::Carrier* const open, carrier());
  return open->ReceiveInPlace(deadline);
}

absl::Status Endpoint::Confirm() {
  RDMAD_ASSIGN_OR_RETURN(sdk::Carrier* const open, carrier());
  return open->Confirm();
}

absl::StatusOr<uint32_t> Endpoint::MtuTowards(std::string_view name) {
  RDMAD_ASSIGN_OR_RETURN(sdk::Carrier* const open, carrier());
  return open->MtuTowards(name);
}

SendTotals Endpoint::totals() const {
  const auto open = carrier();
  return open.ok() ? (*open)->totals() : last_totals_;
}

uint64_t Endpoint::arriving_bytes() const {
  const auto open = carrier();
  return open.ok() ? (*open)->arriving_bytes() : 0;
}

int Endpoint::descriptor() const {
  const auto open = carrier();
  return open.ok() ? (*open)->descriptor() : -1;
}

void Endpoint::Interrupt() noexcept {
  if (sdk::Forked()) return;
  // All seq_cst. Close sees us or we see null; OpenCarrier sees the flag or we see its carrier.
  ++interrupting_;
  interrupted_ = true;
  sdk::Carrier* open = carrier_;
  if (open != nullptr && interrupted_.exchange(false)) open->Interrupt();
  --interrupting_;
}

}  // namespace rdmad
