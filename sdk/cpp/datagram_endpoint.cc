#include "sdk/cpp/datagram_endpoint.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "sdk/cpp/explain.h"

namespace rdmad::sdk {
namespace {

constexpr std::chrono::seconds kLingerOnClose{2};
constexpr int kMaxAttempts = 3;

}  // namespace

DatagramEndpoint::DatagramEndpoint(std::unique_ptr<RawEndpoint> opened)
    : LocalCarrier(std::move(opened)), peers_(raw()), sends_(raw().rings().send_depth()) {
  for (uint32_t slot = 0; slot < sends_.size(); ++slot) free_send_slots_.push_back(slot);
  for (uint32_t slot = 0; slot < raw().rings().receive_depth(); ++slot) PostReceive(slot);
  raw().rings().RingDoorbells();
}

absl::Status DatagramEndpoint::Finish() {
  if (!unflushed_) return absl::OkStatus();
  const absl::Status status = Flush(After(kLingerOnClose));
  first_failure_.Update(status);  // A failure that came before a timeout is still the first.
  return first_failure_;
}

absl::Status DatagramEndpoint::Transmit(const Outgoing& outgoing) {
  RDMAD_ASSIGN_OR_RETURN(const Destination destination, peers_.Locate(outgoing.peer));
  const auto length = static_cast<uint32_t>(std::min<size_t>(outgoing.size, ~0U));
  if (length > destination.mtu) {
    return raw().Explain(
        {.length = length, .detail = destination.mtu, .cause = rings::Cause::kTooLong});
  }
  if (free_send_slots_.empty()) RDMAD_RETURN_IF_ERROR(WaitForFreeSlots(1, outgoing.deadline));
  const uint32_t slot = free_send_slots_.back();
  free_send_slots_.pop_back();
  outgoing.fill({At(SendOffset(slot)), length});
  sends_[slot] = {.peer = outgoing.peer, .length = length};
  unflushed_ = true;
  ++totals_.posted;
  PostSend(slot, destination.id);
  raw().rings().RingDoorbells();
  return outgoing.wait ? Flush(outgoing.deadline) : absl::OkStatus();
}

absl::Status DatagramEndpoint::Flush(std::optional<Deadline> deadline) {
  absl::Status waited = WaitForFreeSlots(sends_.size(), deadline);
  if (absl::IsUnavailable(waited) || absl::IsAborted(waited)) {
    // The endpoint is dead, so these sends will never complete.
    Fail(waited, sends_.size() - free_send_slots_.size());
  } else if (!waited.ok()) {
    return waited;
  }
  unflushed_ = false;
  const uint64_t failures = std::exchange(failures_, 0);
  absl::Status first = std::exchange(first_failure_, absl::OkStatus());
  if (failures <= 1) return first;
  return {first.code(), absl::StrCat(first.message(), " (", failures, " sends failed)")};
}

absl::StatusOr<MessageView> DatagramEndpoint::ReceiveInPlace(Deadline deadline) {
  ReleaseView();
  while (arrived_.empty()) {
    if (!Reap()) RDMAD_RETURN_IF_ERROR(raw().Wait(deadline));
  }
  const rings::Completion completion = arrived_.front();
  arrived_.pop_front();
  const auto slot = static_cast<uint32_t>(completion.user_data);
  viewed_slot_ = slot;
  return MessageView{{At(ReceiveOffset(slot)), completion.length}, peers_.Sender(completion)};
}

void DatagramEndpoint::ReleaseView() {
  if (!viewed_slot_) return;
  PostReceive(*viewed_slot_);
  viewed_slot_.reset();
  raw().rings().RingDoorbells();
}

absl::Status DatagramEndpoint::Confirm() {
  return absl::FailedPreconditionError(
      "datagrams cannot be confirmed; open a message endpoint with confirm_receives");
}

// Every request is signalled and has a slot of ours, so neither ring can be full.
void DatagramEndpoint::PostSend(uint32_t slot, uint64_t peer_id) {
  PendingSend& send = sends_[slot];
  send.peer_id = peer_id;
  ++send.attempts;
  raw().rings().Post(rings::SendEntry{.user_data = slot,
                                      .region = raw().region(),
                                      .offset = SendOffset(slot),
                                      .peer = peer_id,
                                      .length = send.length});
}

void DatagramEndpoint::PostReceive(uint32_t slot) {
  raw().rings().Post(rings::ReceiveEntry{.user_data = slot,
                                         .region = raw().region(),
                                         .offset = ReceiveOffset(slot),
                                         .length = raw().mtu()});
}

bool DatagramEndpoint::Reap() {
  const size_t count = raw().rings().Poll(batch_);
  for (const rings::Completion& completion : std::span(batch_).first(count)) {
    if (completion.opcode == rings::Opcode::kSend) {
      FinishSend(completion);
    } else if (completion.status == 0) {
      arrived_.push_back(completion);
    } else if (raw().rings().failure() == rings::Failure::kNone) {
      PostReceive(static_cast<uint32_t>(completion.user_data));  // The queue was reset.
    }
  }
  raw().rings().RingDoorbells();
  return count != 0;
}

void DatagramEndpoint::FinishSend(const rings::Completion& completion) {
  const auto slot = static_cast<uint32_t>(completion.user_data);
  const PendingSend& send = sends_[slot];
  if (completion.cause == rings::Cause::kUnknownPeer && send.attempts < kMaxAttempts) {
    peers_.Forget(send.peer, send.peer_id);
    const absl::StatusOr<Destination> destination = peers_.Locate(send.peer);
    if (destination.ok()) return PostSend(slot, destination->id);
    Fail(destination.status(), 1);
  } else if (completion.status != 0) {
    // Only the first failure's text is kept, and explaining one can cost a call.
    Fail(failures_ == 0 ? raw().Explain(completion) : first_failure_, 1);
  } else {
    ++totals_.succeeded;
    totals_.succeeded_bytes += send.length;
  }
  free_send_slots_.push_back(slot);
}

void DatagramEndpoint::Fail(const absl::Status& status, uint64_t sends) {
  first_failure_.Update(status);
  failures_ += sends;
}

absl::Status DatagramEndpoint::WaitForFreeSlots(size_t slots, std::optional<Deadline> deadline) {
  const Deadline give_up = deadline.value_or(After(kCallTimeout));
  while (free_send_slots_.size() < slots) {
    if (Reap()) continue;
    absl::Status status = raw().Wait(give_up);
    if (absl::IsDeadlineExceeded(status)) {
      return absl::DeadlineExceededError(
          absl::StrCat(sends_.size() - free_send_slots_.size(),
                       " sends did not finish in time; check the daemon with `rdmactl status`"));
    }
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace rdmad::sdk
