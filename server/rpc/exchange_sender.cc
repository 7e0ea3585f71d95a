#include "server/rpc/exchange_sender.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/rpc/convert.h"

namespace rdmad::rpc {
namespace {

// Large messages without an outcome: one waits above the first total, and fails above the second.
constexpr uint64_t kSendWindowBytes = uint64_t{64} << 20;
constexpr uint64_t kSendLimitBytes = kSendWindowBytes + rings::kMaxMessageBytes;

uint64_t WholeSize(const v1::Piece& first) {
  return first.has_size() ? first.size() : first.data().size();
}

}  // namespace

bool ExchangeSender::ShouldWait(const v1::Piece& piece) const {
  if (!piece.has_peer() || (missing_bytes_ != 0 && !discarding_)) return false;
  const uint64_t size = WholeSize(piece);
  return size > ExchangeEndpoint::kSlotBytes && size <= rings::kMaxMessageBytes &&
         region_bytes_ != 0 && region_bytes_ + size > kSendWindowBytes;
}

absl::Status ExchangeSender::Add(const v1::Piece& piece) {
  const bool first = piece.has_peer() || piece.has_size();
  if (first && missing_bytes_ != 0 && !discarding_) {
    return absl::InvalidArgumentError(
        absl::StrCat("a piece has a peer or a size while message ", begun_, " still lacks ",
                     missing_bytes_, " bytes; send those first, in pieces that have only data"));
  }
  if (first || missing_bytes_ == 0) RDMAD_RETURN_IF_ERROR(Begin(piece));

  const std::string& data = piece.data();
  if (data.size() > missing_bytes_) {
    return absl::InvalidArgumentError(
        absl::StrCat("a piece has ", data.size(), " bytes, but message ", begun_, " lacks only ",
                     missing_bytes_, "; make the pieces add up to the size in the first one"));
  }
  missing_bytes_ -= data.size();
  if (discarding_) return absl::OkStatus();

  const Outgoing& message = messages_.at(begun_);
  const ExchangeEndpoint::Buffer& buffer = *message.buffer;
  std::memcpy(buffer.data + (message.size - missing_bytes_ - data.size()), data.data(),
              data.size());
  if (missing_bytes_ == 0) {
    endpoint_.Post(rings::SendEntry{.user_data = begun_,
                                    .region = buffer.region,
                                    .offset = buffer.offset,
                                    .peer = message.peer,
                                    .length = static_cast<uint32_t>(message.size)});
  }
  return absl::OkStatus();
}

absl::Status ExchangeSender::Begin(const v1::Piece& piece) {
  if (!piece.has_peer()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the first piece of message ", begun_ + 1,
        " has no peer; give one, or if the piece belongs to the message before, give that one's "
        "whole size in its first piece"));
  }
  if (begun_ - reported_ == endpoint_.max_sends()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("message ", begun_ + 1, " exceeds the send credit of ", endpoint_.max_sends(),
                     "; wait for an outcome before sending another"));
  }
  Outgoing& message = messages_[++begun_];
  message.size = missing_bytes_ = WholeSize(piece);
  const absl::Status status = Prepare(piece.peer(), message);
  lanes_[message.lane].push_back(begun_);
  discarding_ = !status.ok();
  if (discarding_) Settle(begun_, status, false);
  return absl::OkStatus();
}

absl::Status ExchangeSender::Prepare(const v1::Peer& peer, Outgoing& message) {
  peers_.Trim([this](uint64_t id) {
    return std::any_of(messages_.begin(), messages_.end(),
                       [id](const auto& other) { return other.second.peer == id; });
  });
  message.lane = peer.name();
  RDMAD_ASSIGN_OR_RETURN(const resources::EntryInfo entry, peers_.Find(peer));
  message.lane = entry.name.empty() ? absl::StrCat("#", entry.address.incarnation) : entry.name;
  message.peer = entry.id;

  if (message.size > rings::kMaxMessageBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a message of ", message.size, " bytes is above the limit of ",
                     rings::kMaxMessageBytes, "; split it into several messages"));
  }
  if (message.size <= ExchangeEndpoint::kSlotBytes) {
    message.buffer = endpoint_.TakeSlot();
    return absl::OkStatus();
  }
  if (region_bytes_ + message.size > kSendLimitBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a message of ", message.size, " bytes, beside the ", region_bytes_,
                     " that have no outcome yet, is above the call's limit of ", kSendLimitBytes,
                     "; send it again after those outcomes"));
  }
  RDMAD_ASSIGN_OR_RETURN(message.buffer, endpoint_.MakeRegion(message.size));
  region_bytes_ += message.size;
  return absl::OkStatus();
}

void ExchangeSender::FreeBuffer(Outgoing& message) {
  if (message.buffer != nullptr && message.size > ExchangeEndpoint::kSlotBytes) {
    region_bytes_ -= message.size;
  }
  message.buffer = nullptr;
}

void ExchangeSender::OnCompletion(const rings::Completion& completion) {
  const bool failed = completion.status != 0;
  Settle(completion.user_data,
         failed ? Explain(completion, messages_.at(completion.user_data)) : absl::OkStatus(),
         failed && (completion.flags & rings::kMaybeDelivered) != 0);
}

void ExchangeSender::Settle(uint64_t number, const absl::Status& status, bool maybe_delivered) {
  Outgoing& message = messages_.at(number);
  FreeBuffer(message);
  Outcome& outcome = message.outcome.emplace();
  outcome.set_number(number);
  *outcome.mutable_status() = ToProto(status);
  outcome.set_maybe_delivered(maybe_delivered);

  const auto lane = lanes_.find(message.lane);
  for (std::deque<uint64_t>& numbers = lane->second; !numbers.empty(); numbers.pop_front()) {
    std::optional<Outcome>& oldest = messages_.at(numbers.front()).outcome;
    if (!oldest) return;
    outcomes_.push_back(*std::move(oldest));
    messages_.erase(numbers.front());
  }
  lanes_.erase(lane);
}

void ExchangeSender::Report(ExchangeStream& stream) {
  // The credit returns only here, so a client that reads nothing cannot pile up outcomes.
  for (; !outcomes_.empty() && stream.HasRoom(); outcomes_.pop_front(), ++reported_) {
    v1::ExchangeResponse response;
    *response.mutable_outcome() = std::move(outcomes_.front());
    stream.Write(std::move(response));
  }
}

void ExchangeSender::EndInput() {
  if (std::exchange(missing_bytes_, 0) == 0 || discarding_) return;
  Outgoing& message = messages_.at(begun_);
  FreeBuffer(message);
  lanes_.at(message.lane).pop_back();
  messages_.erase(begun_);
}

absl::Status ExchangeSender::Explain(const rings::Completion& completion,
                                     const Outgoing& message) const {
  using rings::Cause;
  switch (completion.cause) {
    case Cause::kUnknownPeer:
      return absl::NotFoundError(
          "the peer has left the group or restarted; send again once it has joined");
    case Cause::kUnreachable: {
      const absl::StatusOr<resources::EntryInfo> entry = peers_.Lookup(message.peer);
      return absl::UnavailableError(absl::StrCat(
          "the peer is unreachable: ",
          entry.ok() && !entry->problem.empty()
              ? entry->problem
              : "no route to it could be made; see `rdmactl devices --explain --peer ADDRESS`"));
    }
    case Cause::kWrongService:
      return absl::FailedPreconditionError(
          "the peer is an endpoint for datagrams; have it open one for messages");
    case Cause::kRefused:
      return absl::OutOfRangeError(absl::StrCat(
          "the peer refused a message of ", message.size, " bytes, because its buffer has ",
          completion.detail, "; send a smaller one, or give the peer more memory"));
    case Cause::kPeerClosed:
      return absl::UnavailableError(
          "the peer's endpoint has closed, or its daemon has restarted; send again once it is "
          "back, by name or to its new address");
    case Cause::kTimedOut:
      return absl::DeadlineExceededError(
          absl::StrCat("the peer has not answered for ", completion.detail,
                       " ms; check that its daemon runs, and the network with `rdmactl ping`"));
    case Cause::kOverloaded:
      return absl::ResourceExhaustedError(
          "the engine has reached its limit of peers; try again later, or give the daemon more "
          "engines with --cpus");
    default:
      return absl::AbortedError(absl::StrCat(
          "the send failed with ibv_wc_status ", completion.status, " and cause ",
          static_cast<int>(completion.cause), "; check `rdmactl devices` and the daemon's log"));
  }
}

}  // namespace rdmad::rpc
