#include "dataplane/engine/rc_links.h"

#include <algorithm>

namespace rdmad::engine {
namespace {

using transport::Host;
using transport::Reach;
using transport::Time;

constexpr Time kBetweenAsks = std::chrono::milliseconds(100);
// By then the end that asked has either connected or given up.
constexpr Time kLongestWaitForGreeting = std::chrono::seconds(5);
// Waiting for room makes the engine spin, so after this long packets are dropped instead.
constexpr Time kLongestWaitForRoom = std::chrono::milliseconds(20);

template <typename Map, typename Key>
void EraseLink(Map& map, const Key& key, const RcLink* link) {
  const auto found = map.find(key);
  if (found != map.end() && found->second == link) map.erase(found);
}

}  // namespace

RcLinks::RcLinks(Context& context, transport::Transport& transport, std::deque<Port>& ports)
    : context_(context), transport_(transport), ports_(ports), spare_packet_(kRcPacketBytes) {}

void RcLinks::Serve(const Host& self, uint64_t handle, RcEvents& events) {
  served_[self.port] = {handle, &events, &self};
}

// Not a port's link to itself, whose messages are copied in memory.
bool RcLinks::Serves(const Host& host) const {
  const auto found = served_.find(host.port);
  return found != served_.end() && *found->second.self != host;
}

void RcLinks::Add(RcLinkSpec spec) {
  const Host host = spec.host;
  if (RcLink* old = LinkTo(host)) old->Close();
  const Served& served = served_.at(host.port);
  std::unique_ptr<RcLink>& link = links_[spec.handle];
  link =
      std::make_unique<RcLink>(RcLink::Owner{context_, transport_, *served.events, served.handle},
                               std::move(spec), ports_, TransportNow());
  by_id_.try_emplace(link->id(), link.get());
  by_host_[host] = link.get();
  if (link->rails() > 1) next_stall_check_ = {};
  polled_.reserve(links_.size());
  unflushed_.reserve(links_.size());
  context_.counters.Add(Counter::kRcLinksOpened);
  StartPolling(*link);

  if (const auto want = wants_.extract(host)) link->waiting() = std::move(want.mapped().packets);
  suspended_ ? link->Close() : link->Greet();
}

void RcLinks::Close(const Host& host, uint64_t id) {
  RcLink* link = LinkTo(host);
  if (link == nullptr || link->id() != id) return;
  // The peer may have closed because its last piece was done, and ours would then be lost unread.
  link->PollDevice();
  link->Close();
}

void RcLinks::CloseAll() {
  for (const auto& [handle, link] : links_) link->Close();
}

void RcLinks::Suspend(bool suspended) {
  suspended_ = suspended;
  if (suspended) CloseAll();
}

void RcLinks::CloseOn(size_t port) {
  for (const auto& [handle, link] : links_) {
    for (size_t rail = 0; rail < link->rails(); ++rail) {
      if (link->port_of(rail) == port) link->Close();
    }
  }
}

void RcLinks::RetireAll() {
  for (const auto& [handle, link] : links_) link->Retire();
}

void RcLinks::Forget(uint64_t handle) {
  const auto node = links_.extract(handle);
  if (node.empty()) return;
  RcLink* link = node.mapped().get();
  EraseLink(by_id_, link->id(), link);
  EraseLink(by_host_, link->host(), link);
  std::erase(polled_, link);
  link->FailTransfers(TransportNow());
}

void RcLinks::Trim(uint16_t port, Time idle, size_t room, Time shortest_turn) {
  const Time now = TransportNow();
  std::vector<RcLink*> candidates;
  for (const auto& [handle, link] : links_) {
    if (link->host().port != port) continue;
    const Time unused = now - link->used_at();
    if (unused >= idle || (link->awaits_greeting() && unused >= kLongestWaitForGreeting) ||
        link->ShouldRetryRails(now)) {
      link->Retire();
    }
    if (link->closed() || link->retiring()) {
      room -= room != 0 ? 1 : 0;
    } else if (link->HadItsTurn(now, shortest_turn)) {
      candidates.push_back(link.get());
    }
  }
  std::ranges::sort(candidates, {}, &RcLink::used_at);
  for (RcLink* link : std::span(candidates).first(std::min(room, candidates.size()))) {
    link->Retire();
  }
}

bool RcLinks::draining() const {
  return std::any_of(links_.begin(), links_.end(), [](const auto& entry) {
    return entry.second->closed() && entry.second->has_transfers();
  });
}

RcLink* RcLinks::LinkTo(const Host& host) const noexcept {
  const auto found = by_host_.find(host);
  return found != by_host_.end() && !found->second->closed() ? found->second : nullptr;
}

RcLinks::Want& RcLinks::RequestLink(const Host& host) {
  Want& want = wants_[host];
  if (const Time now = TransportNow(); !suspended_ && now - want.asked_at >= kBetweenAsks) {
    want.asked_at = now;
    const Served& served = served_.at(host.port);
    served.events->RcWanted(served.handle, host);
  }
  return want;
}

std::span<std::byte> RcLinks::NextPacket(const Host& host) noexcept {
  packet_link_ = LinkTo(host);
  if (packet_link_ != nullptr && packet_link_->packets() != nullptr) [[likely]] {
    const std::span<std::byte> packet = packet_link_->packets()->Next();
    if (!packet.empty() || packet_link_->packets()->has_unflushed() ||
        TransportNow() - packet_link_->used_at() < kLongestWaitForRoom) {
      return packet;
    }
  }
  packet_link_ = nullptr;
  return spare_packet_;
}

void RcLinks::SendPacket(const Host& host, size_t bytes) noexcept {
  if (packet_link_ != nullptr) [[likely]] {
    // Writing the packet can close the link.
    RcPackets* packets = packet_link_->packets();
    if (packets == nullptr) return;
    if (!packets->has_unflushed()) unflushed_.push_back(packet_link_);
    return packets->Send(bytes);
  }
  const auto packet = std::span(spare_packet_).first(bytes);
  if (RcLink* link = LinkTo(host); link == nullptr) {
    RequestLink(host).packets.Add(packet);
  } else if (link->awaits_greeting()) {
    link->waiting().Add(packet);
  }
}

void RcLinks::Flush() noexcept {
  for (RcLink* link : unflushed_) {
    link->FlushPackets();
    StartPolling(*link);
  }
  unflushed_.clear();
}

void RcLinks::StartPolling(RcLink& link) noexcept {
  if (link.StartPolling()) polled_.push_back(&link);
}

void RcLinks::Wake(uint64_t handle) noexcept {
  if (const auto found = links_.find(handle); found != links_.end()) StartPolling(*found->second);
}

// These go by index, since serving one link can start another.
size_t RcLinks::PollDevices() noexcept {
  size_t moved = 0;
  for (size_t i = 0; i < polled_.size(); ++i) moved += polled_[i]->PollDevice();
  return moved;
}

void RcLinks::CloseStalled() noexcept {
  if (next_stall_check_ == transport::kNever) return;
  const Time now = TransportNow();
  if (now < next_stall_check_) return;
  next_stall_check_ = transport::kNever;
  for (const auto& [handle, link] : links_) {
    if (link->rails() == 1) continue;
    next_stall_check_ = now + kBetweenAsks;
    if (link->has_transfers()) link->CloseIfStalled(now);
  }
}

void RcLinks::ArmIdle() noexcept {
  CloseStalled();
  for (size_t i = polled_.size(); i-- > 0;) {
    if (!polled_[i]->idle().Expired() || !polled_[i]->TryArmDevice()) continue;
    polled_[i] = polled_.back();
    polled_.pop_back();
  }
}

bool RcLinks::TryArmDevices() noexcept {
  CloseStalled();
  for (; !polled_.empty(); polled_.pop_back()) {
    if (!polled_.back()->TryArmDevice()) return false;
  }
  return true;
}

bool RcLinks::HasKey(uint64_t region, size_t port) {
  RcKey* key = context_.regions.FindRcKey(region, port);
  if (key == nullptr) return false;
  if (key->registration != nullptr) return true;
  if (!std::exchange(key->asked, true)) context_.events->RcKeyWanted(region, port);
  return false;
}

Reach RcLinks::ReachOf(const Host& host, uint64_t region) {
  if (!HasKey(region, host.port)) return Reach::kNowhere;
  const RcLink* link = LinkTo(host);
  bool everywhere = link != nullptr;
  for (size_t rail = 1; link != nullptr && rail < link->rails(); ++rail) {
    everywhere &= HasKey(region, link->port_of(rail));
  }
  return everywhere ? Reach::kAllPorts : Reach::kOwnPort;
}

RcLinks::Start RcLinks::Receive(const Host& host, Reach senders, transport::Transfer& transfer,
                                transport::RcTarget& rc_target) {
  const Reach reach = std::min(senders, ReachOf(host, transfer.region));
  if (reach == Reach::kNowhere) return Start::kNoLink;
  RcLink* link = LinkTo(host);
  if (link == nullptr) {
    RequestLink(host);
    return Start::kNoLink;
  }
  StartPolling(*link);
  return link->Receive(reach == Reach::kAllPorts ? link->rails() : 1, transfer, rc_target);
}

bool RcLinks::Send(const Host& host, const transport::RcTarget& rc_target,
                   const transport::Transfer& transfer) {
  // By id, because a port with several GIDs may be known under another than it connected from.
  const auto found = by_id_.find(rc_target.link);
  if (found == by_id_.end() || found->second->closed() || found->second->host().qpn != host.qpn) {
    const Served& served = served_.at(host.port);
    served.events->RcUnknown(served.handle, host, rc_target.link);
    return false;
  }
  StartPolling(*found->second);
  if (!found->second->Send(rc_target.queue_pairs, transfer)) return false;
  context_.counters.Add(Counter::kRcBytesSent, transfer.bytes);
  return true;
}

void RcLinks::Cancel(const transport::TransferId& id) {
  for (const auto& [handle, link] : links_) {
    if (link->Carries(id)) link->Close();
  }
}

void RcLinks::OnSignal(const Host& host, std::span<const std::byte> signal) {
  const Served& served = served_.at(host.port);
  served.events->RcSignalled(served.handle, host, signal);
}

}  // namespace rdmad::engine
