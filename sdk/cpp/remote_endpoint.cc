#include "sdk/cpp/remote_endpoint.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/base/text.h"
#include "common/os/errors.h"
#include "rdmad/addresses.h"

namespace rdmad::sdk {
namespace {

// In each direction. One message alone may be above it.
constexpr uint64_t kRemoteWindowBytes = uint64_t{64} << 20;
constexpr uint32_t kDefaultReceiveCredit = 256;

// To an endpoint's caller these two codes mean that its own wait has ended.
absl::Status AsFailure(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsCancelled(status)
             ? absl::UnavailableError(status.message())
             : status;
}

absl::Status ExplainSendWait(const absl::Status& waited, size_t outstanding) {
  return absl::IsDeadlineExceeded(waited) ? SendsUnfinishedError(outstanding) : waited;
}

}  // namespace

RemoteEndpoint::RemoteEndpoint(Client client, const EndpointOptions& options)
    : client_(std::move(client)),
      confirms_(options.confirm_receives),
      linger_(options.linger),
      changed_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      interrupt_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

absl::StatusOr<std::unique_ptr<Carrier>> RemoteEndpoint::Connect(
    const Client& client, const v1::OpenEndpointRequest& request, const EndpointOptions& options) {
  // The stream has no way to refuse a message.
  if (options.max_message_size != 0 && options.max_message_size < rings::kMaxMessageBytes) {
    return NeedsSharedMemoryError("a limit on the size of messages");
  }
  std::unique_ptr<RemoteEndpoint> endpoint(new RemoteEndpoint(client, options));
  RemoteEndpoint* self = endpoint.get();
  if (!self->changed_.valid() || !self->interrupt_.valid()) {
    return os::LastError("cannot make an eventfd");
  }
  Lock lock(self->mutex_);
  self->call_ = std::make_unique<ExchangeCall>(
      client, request,
      ExchangeCall::Listener{[self](auto& response) { self->OnResponse(response); },
                             [self](const auto& status) { self->OnEnd(status); }});
  const absl::Status opened = self->Await(
      lock, [self] { return self->opened_.has_endpoint(); }, After(kCallTimeout));
  if (absl::IsDeadlineExceeded(opened)) return client.Translate({grpc::DEADLINE_EXCEEDED, ""});
  RDMAD_RETURN_IF_ERROR(opened);
  if (options.max_message_size != 0) {
    self->call_->AddCredit(options.receive_depth != 0 ? options.receive_depth
                                                      : kDefaultReceiveCredit);
  }
  return endpoint;
}

RemoteEndpoint::~RemoteEndpoint() {
  const Lock lock(mutex_);
  closing_ = true;
  may_read_.notify_one();
}

absl::Status RemoteEndpoint::Finish() {
  Lock lock(mutex_);
  closing_ = true;
  may_read_.notify_one();
  const auto await = [&, give_up = After(linger_)](absl::FunctionRef<bool()> done) {
    while (absl::IsCancelled(Await(lock, done, give_up))) {
    }
  };
  await([&] { return unsettled_.empty(); });
  call_->Close();
  await([&] { return !death_.ok(); });  // Then the daemon has had every confirm.
  Abandon(SendsUnfinishedError(unsettled_.size()));
  return TakeFailures();
}

absl::Status RemoteEndpoint::Transmit(const Outgoing& outgoing) {
  const Deadline deadline = outgoing.deadline.value_or(kNoDeadline);
  const absl::StatusOr<uint64_t> number = Start(outgoing, deadline);
  if (!number.ok()) return NotDelivered(number.status());
  if (!outgoing.wait) return absl::OkStatus();
  Lock lock(mutex_);
  const absl::Status waited = Await(
      lock, [&] { return watched_outcome_.has_value(); }, deadline);
  if (auto outcome = std::exchange(watched_outcome_, std::nullopt)) return *std::move(outcome);
  unsettled_.at(*number).watched = false;
  return MaybeDelivered(ExplainSendWait(waited, unsettled_.size()));
}

absl::StatusOr<uint64_t> RemoteEndpoint::Start(const Outgoing& outgoing, Deadline deadline) {
  if (outgoing.size > rings::kMaxMessageBytes) return MessageTooLongError(outgoing.size);
  const bool by_name = !outgoing.peer.name.empty() && outgoing.peer.address.incarnation == 0;
  const std::string key = by_name ? outgoing.peer.name : ToString(outgoing.peer.address);
  v1::Peer peer;
  if (by_name) {
    RDMAD_RETURN_IF_ERROR(ValidateName("peer name", key));
    peer.set_name(key);
  } else {
    *peer.mutable_address() = ToMessage(outgoing.peer.address);
  }

  Lock lock(mutex_);
  const auto has_room = [&] {
    return unsettled_.empty() || (unsettled_.size() < opened_.send_credit() &&
                                  unsettled_bytes_ + outgoing.size <= kRemoteWindowBytes);
  };
  const absl::Status waited = Await(lock, has_room, deadline);
  RDMAD_RETURN_IF_ERROR(ExplainSendWait(waited, unsettled_.size()));
  lock.unlock();
  if (by_name) RDMAD_RETURN_IF_ERROR(CheckForRestart(key));
  std::string data(outgoing.size, '\0');
  outgoing.fill(data);
  lock.lock();
  RDMAD_RETURN_IF_ERROR(death_);
  if (const auto lost = lost_peers_.extract(key)) {
    members_.erase(key);
    return lost.mapped();
  }
  unsettled_[++totals_.posted] = {key, outgoing.size, outgoing.wait};
  unsettled_bytes_ += outgoing.size;
  may_read_.notify_one();
  call_->Send(std::move(peer), std::move(data));
  return totals_.posted;
}

// The daemon looks the name up for each message, so it would pass on to a successor in silence.
absl::Status RemoteEndpoint::CheckForRestart(const std::string& name) {
  using namespace std::chrono_literals;
  constexpr size_t kMaxKnownMembers = 65536;
  if (members_.size() >= kMaxKnownMembers) members_.clear();
  KnownMember& known = members_[name];
  if (Deadline::clock::now() < known.next_check) return absl::OkStatus();
  v1::Member member;
  const grpc::Status status = client_.stub<v1::Directory::Stub>().Resolve(
      client_.NewContext(After(1s)).get(), RequestToResolve(name), &member);
  // Traffic goes on while the directory is away.
  known.next_check = After(status.error_code() == grpc::DEADLINE_EXCEEDED ? 10'000ms : 10ms);
  if (!status.ok()) return absl::OkStatus();
  const uint64_t before = std::exchange(known.incarnation, member.address().incarnation());
  if (before == 0 || before == known.incarnation) return absl::OkStatus();
  return PeerRestartedError(description().group() + "/" + name);
}

v1::ResolveRequest RemoteEndpoint::RequestToResolve(std::string_view name) const {
  v1::ResolveRequest request;
  request.set_group(description().group());
  request.set_name(std::string(name));
  return request;
}

absl::Status RemoteEndpoint::Flush(std::optional<Deadline> deadline) {
  Lock lock(mutex_);
  const absl::Status waited = Await(
      lock, [&] { return unsettled_.empty(); }, deadline.value_or(kNoDeadline));
  return waited.ok() ? TakeFailures() : ExplainSendWait(waited, unsettled_.size());
}

absl::StatusOr<MessageView> RemoteEndpoint::ReceiveInPlace(Deadline deadline) {
  ReleaseView();
  Lock lock(mutex_);
  RDMAD_RETURN_IF_ERROR(Await(
      lock, [&] { return !received_.empty(); }, deadline));
  viewed_ = std::move(received_.front());
  received_.pop_front();
  received_bytes_ -= viewed_.data.size();
  may_read_.notify_one();
  call_->AddCredit(1);
  if (confirms_) ++unconfirmed_;
  return MessageView{viewed_.data, viewed_.peer};
}

absl::Status RemoteEndpoint::Confirm() {
  if (!confirms_) return NothingToConfirmError();
  if (unconfirmed_ == 0) return absl::OkStatus();
  const Lock lock(mutex_);
  call_->Confirm(std::exchange(unconfirmed_, 0));
  return death_;
}

absl::StatusOr<uint32_t> RemoteEndpoint::MtuTowards(std::string_view name) {
  RDMAD_RETURN_IF_ERROR(ValidateName("peer name", name));
  RDMAD_ASSIGN_OR_RETURN(const v1::Member member,
                         client_.Call(&v1::Directory::Stub::Resolve, RequestToResolve(name)));
  const uint32_t ours = description().queue_pair().address().mtu();
  return member.address().mtu() == 0 ? ours : std::min(ours, member.address().mtu());
}

SendTotals RemoteEndpoint::totals() const {
  const Lock lock(mutex_);
  return totals_;
}

uint64_t RemoteEndpoint::arriving_bytes() const {
  const Lock lock(mutex_);
  return arriving_size_;
}

void RemoteEndpoint::Interrupt() noexcept { eventfd_write(interrupt_.get(), 1); }

void RemoteEndpoint::OnResponse(v1::ExchangeResponse& response) {
  Lock lock(mutex_);
  if (response.has_opened()) {
    opened_ = std::move(*response.mutable_opened());
  } else if (response.has_outcome()) {
    const v1::ExchangeResponse::Outcome& outcome = response.outcome();
    Settle(outcome.number(), AsFailure(ToStatus(outcome.status())), outcome.maybe_delivered());
  } else if (response.has_piece()) {
    AddPiece(response.piece());
  }
  eventfd_write(changed_.get(), 1);
  // Not to read holds senders back. But outcomes come by the same stream, and must get through.
  may_read_.wait(lock, [&] {
    return received_bytes_ < kRemoteWindowBytes || !unsettled_.empty() || closing_;
  });
}

void RemoteEndpoint::OnEnd(const grpc::Status& status) {
  Lock lock(mutex_);
  const bool expected = closing_ && unsettled_.empty();
  lock.unlock();  // Finding the cause can take seconds.
  const absl::Status cause = expected      ? absl::UnavailableError("the endpoint is closed")
                             : status.ok() ? client_.DaemonGoneError()
                                           : client_.Translate(status);
  lock.lock();
  death_ = AsFailure(cause);
  Abandon(death_);
  eventfd_write(changed_.get(), 1);
}

absl::Status RemoteEndpoint::Await(Lock& lock, absl::FunctionRef<bool()> done, Deadline deadline) {
  while (!done()) {
    RDMAD_RETURN_IF_ERROR(death_);
    eventfd_t count = 0;
    if (eventfd_read(interrupt_.get(), &count) == 0) {
      return absl::CancelledError("the wait was interrupted");
    }
    const Deadline now = Deadline::clock::now();
    eventfd_read(changed_.get(), &count);
    if (now >= deadline) return absl::DeadlineExceededError("nothing arrived in time");
    std::array<pollfd, 2> watched{{{changed_.get(), POLLIN}, {interrupt_.get(), POLLIN}}};
    const timespec limit = absl::ToTimespec(absl::FromChrono(deadline - now));
    lock.unlock();
    ppoll(watched.data(), watched.size(), &limit, nullptr);
    lock.lock();
  }
  return absl::OkStatus();
}

void RemoteEndpoint::AddPiece(const v1::Piece& piece) {
  if (piece.has_peer()) {
    arriving_.peer = {piece.peer().name(), FromMessage(piece.peer().address())};
    arriving_size_ = std::min<uint64_t>(piece.size(), rings::kMaxMessageBytes);
    arriving_.data.reserve(arriving_size_);
  }
  arriving_.data += piece.data();
  if (arriving_.data.size() < arriving_size_) return;
  arriving_size_ = 0;
  received_bytes_ += arriving_.data.size();
  received_.push_back(std::exchange(arriving_, {}));
  if (!confirms_) call_->Confirm(1);
}

void RemoteEndpoint::Settle(uint64_t number, const absl::Status& cause, bool maybe_delivered) {
  const auto settled = unsettled_.extract(number);
  if (!settled) return;  // It was abandoned.
  const Unsettled& message = settled.mapped();
  unsettled_bytes_ -= message.size;
  if (cause.ok()) {
    ++totals_.succeeded;
    totals_.succeeded_bytes += message.size;
    if (message.watched) watched_outcome_ = cause;
    return;
  }
  ++totals_.failed;
  totals_.maybe_delivered += maybe_delivered ? 1 : 0;
  if (totals_.first_failed == 0 || number < totals_.first_failed) totals_.first_failed = number;
  const absl::Status failure = maybe_delivered ? MaybeDelivered(cause) : NotDelivered(cause);
  if (message.watched) {
    watched_outcome_ = failure;
    lost_peers_.erase(message.peer);
    return;
  }
  failures_.Add(number, failure, maybe_delivered);
  const bool refusal = absl::IsOutOfRange(cause) || absl::IsResourceExhausted(cause);
  if (!refusal) lost_peers_.try_emplace(message.peer, cause);
}

void RemoteEndpoint::Abandon(const absl::Status& cause) {
  while (!unsettled_.empty()) Settle(unsettled_.begin()->first, cause, /*maybe_delivered=*/true);
}

absl::Status RemoteEndpoint::TakeFailures() {
  for (const auto& [peer, cause] : lost_peers_) members_.erase(peer);
  lost_peers_.clear();
  return std::exchange(failures_, {}).Summary();
}

}  // namespace rdmad::sdk
