#include "dataplane/transport/grants.h"

#include <algorithm>
#include <cstring>

#include "dataplane/transport/core.h"

namespace rdmad::transport {
namespace {

// After so many, the rest of a message comes in chunks.
constexpr uint8_t kMaxRcFailures = 2;

}  // namespace

void Grants::Add(uint32_t sequence, const wire::Record& offer, const Buffer& buffer,
                 uint32_t placed) {
  const auto later = std::ranges::find_if(
      flows_, [&](const Flow& flow) { return Before(sequence, flow.sequence); });
  flows_.insert(later, {sequence, offer.length, offer.written, offer.reach, buffer, placed});
  RequestSlot();
}

uint32_t Grants::BytesBeforeGap(uint32_t sequence) {
  uint32_t bytes = FlowOf(sequence).granted;
  for (const Window& window : windows_) {
    if (window.grant.sequence == sequence) bytes = std::min(bytes, window.grant.offset);
  }
  return bytes;
}

void Grants::OnWritten(uint32_t sequence, uint32_t bytes) {
  FlowOf(sequence).written = bytes;
  RequestSlot();
}

bool Grants::TakeIfWhole(uint32_t sequence) {
  if (flows_.empty() || flows_.front().sequence != sequence ||
      flows_.front().granted != flows_.front().length ||
      std::ranges::any_of(windows_,
                          [&](const Window& each) { return each.grant.sequence == sequence; })) {
    return false;
  }
  flows_.erase(flows_.begin());
  stalls_ = 0;
  return true;
}

uint8_t Grants::Write(wire::Writer& writer) const {
  uint8_t count = 0;
  for (const Window& window : windows_) {
    if (!window.granted()) continue;
    writer.Put(window.grant);
    ++count;
  }
  return count;
}

bool Grants::keeps_sender_waiting() const {
  if (std::ranges::any_of(windows_, &Window::over_rc)) return true;
  return (awaits_ == Awaits::kSlot || awaits_ == Awaits::kRc) &&
         std::ranges::none_of(windows_, &Window::granted);
}

Grants::Flow& Grants::FlowOf(uint32_t sequence) {
  return *std::ranges::find(flows_, sequence, &Flow::sequence);
}

Grants::Flow* Grants::NextToGrant() {
  const auto next =
      std::ranges::find_if(flows_, [](const Flow& flow) { return flow.granted != flow.written; });
  return next != flows_.end() && windows_.size() < wire::kMaxGrants ? &*next : nullptr;
}

// For one at a time, so that a stream with much to fetch takes turns with the others.
void Grants::RequestSlot() {
  if (awaits_ != Awaits::kNothing ||
      (std::ranges::all_of(windows_, &Window::granted) && NextToGrant() == nullptr)) {
    return;
  }
  if (core_.flows.full()) {
    if (std::ranges::any_of(windows_, &Window::granted)) return;  // It asks when that one ends.
    ++core_.statistics.stall_flow_pool;
  }
  awaits_ = Awaits::kSlot;
  core_.flows.Request(stream_);
}

bool Grants::OnSlot(uint32_t name) {
  const auto failed = std::ranges::find_if_not(windows_, &Window::granted);
  const bool again = failed != windows_.end();
  Flow& flow = again ? FlowOf(failed->grant.sequence) : *NextToGrant();
  Window window{{name, flow.sequence, again ? failed->grant.offset : flow.granted},
                again ? failed->end : flow.written};
  wire::Grant& grant = window.grant;
  const RcTransfers::Start start = TryRc(flow, window);
  if (start == RcTransfers::Start::kBusy) {
    link_->rc_waiters().Push(stream_);
    awaits_ = Awaits::kRc;
    core_.flows.Release(name);
    return false;
  }
  if (start == RcTransfers::Start::kNoLink) {
    grant.rc_target = {};
    grant.bytes = std::min(window.end - grant.offset, wire::kWindowChunks * wire::ChunkBytes(mtu_));
    core_.flows[name].missing = wire::ChunksIn(grant.bytes, mtu_);
  }
  if (again) {
    windows_.erase(failed);
  } else {
    flow.granted = window.end = grant.offset + grant.bytes;
  }
  if (std::ranges::none_of(windows_, &Window::granted)) moved_at_ = core_.now;
  windows_.push_back(window);
  ++core_.statistics.flows_granted;
  awaits_ = Awaits::kNothing;
  RequestSlot();
  return true;
}

RcTransfers::Start Grants::TryRc(const Flow& flow, Window& window) {
  if (flow.reach == Reach::kNowhere || flow.rc_failures >= kMaxRcFailures ||
      !link_->both_have_rc()) {
    return RcTransfers::Start::kNoLink;
  }
  // A stream that kept its queue pairs stocked would never let another have them.
  if (!link_->rc_waiters().empty() && std::ranges::any_of(windows_, &Window::over_rc)) {
    return RcTransfers::Start::kBusy;
  }
  wire::Grant& grant = window.grant;
  Transfer transfer = WindowOf(flow, grant);
  transfer.bytes = window.end - grant.offset;
  const RcTransfers::Start start =
      core_.rc->Receive(link_->host(), flow.reach, transfer, grant.rc_target);
  grant.bytes = transfer.bytes;
  return start;
}

void Grants::OnRcFree() {
  if (awaits_ == Awaits::kRc) awaits_ = Awaits::kNothing;
  RequestSlot();
}

void Grants::OnSenderHeard() {
  if (awaits_ != Awaits::kSender) return;
  awaits_ = Awaits::kNothing;
  RequestSlot();
}

Grants::Placed Grants::OnChunk(const wire::Chunk& frame, std::span<const std::byte> bytes) {
  const auto window = std::ranges::find_if(windows_, [&](const Window& each) {
    return each.grant.name == frame.grant && each.in_chunks();
  });
  if (window == windows_.end()) {
    ++core_.statistics.drop_stale_generation;
    return Placed::kChunk;
  }
  const wire::Grant& grant = window->grant;
  FlowPool::Slot& slot = core_.flows[grant.name];
  const uint32_t chunk = wire::ChunkBytes(mtu_);
  const uint64_t start = uint64_t{frame.index} * chunk;
  if (start >= grant.bytes || bytes.size() != std::min<uint64_t>(chunk, grant.bytes - start)) {
    ++core_.statistics.drop_malformed;
    return Placed::kMalformed;
  }
  if (slot.placed[frame.index]) {
    ++core_.statistics.drop_duplicate;
    return Placed::kChunk;
  }
  slot.placed[frame.index] = true;
  WindowOf(FlowOf(grant.sequence), grant)
      .ForEach(start, bytes.size(),
               [next = bytes.data()](std::byte* data, uint32_t length) mutable {
                 std::memcpy(data, std::exchange(next, next + length), length);
               });
  moved_at_ = core_.now;
  core_.statistics.bytes_copied += bytes.size();
  if (--slot.missing != 0) return Placed::kChunk;
  Revoke(*window, grant.bytes);
  if (grant.offset == window->end) windows_.erase(window);
  RequestSlot();
  return Placed::kWindow;
}

void Grants::OnTransferEnd(uint32_t name, bool whole) {
  const auto window = std::ranges::find_if(
      windows_, [&](const Window& each) { return each.grant.name == name && each.over_rc(); });
  if (window == windows_.end()) return;
  if (whole) {
    moved_at_ = core_.now;
  } else {
    ++core_.statistics.flows_recovered;
    // One fault of a link ends all its transfers, and counts once.
    const auto same_link = [&](const Window& other) {
      return &other != &*window && other.over_rc() &&
             other.grant.sequence == window->grant.sequence &&
             other.grant.rc_target.link == window->grant.rc_target.link;
    };
    if (std::ranges::none_of(windows_, same_link)) ++FlowOf(window->grant.sequence).rc_failures;
  }
  Revoke(*window, whole ? window->grant.bytes : 0);
  if (window->grant.offset == window->end) windows_.erase(window);
  OnRcFree();
}

void Grants::Revoke(Window& window, uint32_t bytes) {
  core_.flows.Release(std::exchange(window.grant.name, wire::kNoGrant));
  window.grant.offset += bytes;
}

void Grants::Withdraw() {
  if (std::ranges::none_of(windows_, &Window::in_chunks)) return;
  for (Window& window : windows_) {
    if (!window.in_chunks()) continue;
    uint32_t without_gap = 0;
    while (core_.flows[window.grant.name].placed[without_gap]) ++without_gap;
    Revoke(window, without_gap * wire::ChunkBytes(mtu_));
  }
  if (awaits_ == Awaits::kSlot) core_.flows.Withdraw(stream_);
  awaits_ = Awaits::kSender;
}

void Grants::CancelTransfers() {
  for (const Window& window : windows_) {
    if (window.over_rc()) core_.rc->Cancel(TransferOf(window.grant.name));
  }
}

void Grants::Sweep() {
  const Time still = core_.now - moved_at_;
  // A device shows no progress within a transfer, so this must allow for a whole window.
  if (still >= core_.config.timeout / 2) CancelTransfers();
  if (std::ranges::none_of(windows_, &Window::in_chunks) ||
      still < core_.sweep_interval() * (1 << stalls_)) {
    return;
  }
  ++core_.statistics.flows_recovered;
  stalls_ = std::min(stalls_ + 1, 4);
  Withdraw();
}

std::vector<uint32_t> Grants::Cancel() {
  if (awaits_ == Awaits::kSlot) core_.flows.Withdraw(stream_);
  std::vector<uint32_t> transfers;
  for (const Window& window : windows_) {
    if (window.granted()) core_.flows.Release(window.grant.name);
    if (window.over_rc()) transfers.push_back(window.grant.name);
  }
  CancelTransfers();
  return transfers;
}

}  // namespace rdmad::transport
