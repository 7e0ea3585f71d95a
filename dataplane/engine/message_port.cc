#include "dataplane/engine/message_port.h"

#include <algorithm>
#include <cstring>

#include "dataplane/device/grh.h"
#include "dataplane/transport/wire.h"

namespace rdmad::engine {
namespace {

constexpr size_t kLocalPackets = 16;  // Few enough to stay in the processor's cache.
constexpr size_t kQpnTopOffset = offsetof(transport::wire::Header, qpn_top);

}  // namespace

uint32_t MessageLink::mtu() const noexcept { return over_rc ? kRcPacketBytes : port->mtu(); }

MessagePort::MessagePort(Context& context, Port& port, MessagePortSpec spec,
                         transport::Transport& transport)
    : context_(context),
      port_(port),
      spec_(std::move(spec)),
      self_{spec_.address.gid.bytes, spec_.address.qpn, spec_.address.lid,
            static_cast<uint16_t>(spec_.port)},
      stride_(MessagePortSpec::Stride(spec_.address.mtu)),
      prefix_bytes_(port.spec.hides_senders ? sizeof self_.gid : 0),
      transport_(transport),
      finished_early_(spec_.send_depth),
      local_packets_(kLocalPackets * stride_) {
  batch_.reserve(kBudget);
  local_sizes_.reserve(kLocalPackets);
  if (spec_.queue == nullptr) return;
  spec_.queue->Start();
  PostReceives(spec_.receive_depth);
  StartPolling();
}

MessagePort::~MessagePort() { port_.polled_queues -= polled_ ? 1 : 0; }

void MessagePort::Detach(std::vector<std::shared_ptr<const void>>& needed) {
  if (spec_.queue != nullptr) spec_.queue->Stop();
  for (const auto& [mark, handles] : closing_) {
    needed.insert(needed.end(), handles.begin(), handles.end());
  }
}

void MessagePort::Flush(transport::Time now) noexcept {
  if (!batch_.empty()) {
    batch_.back().signalled = true;
    context_.counters.Add(Counter::kDeviceDoorbells);
    if (spec_.queue->PostSends(batch_) != batch_.size()) [[unlikely]]
      Halt();
    batch_.clear();
    StartPolling();
  }
  for (size_t i = 0; i < local_sizes_.size(); ++i) {
    transport_.Receive(self_, {&local_packets_[i * stride_], local_sizes_[i]}, now);
  }
  local_sizes_.clear();
}

void MessagePort::WantLink(transport::LinkId id, const transport::Host& host) {
  spec_.events->LinkWanted(spec_.handle, id, {.gid = {host.gid}, .lid = host.lid, .qpn = host.qpn});
}

void MessagePort::CloseLink(transport::LinkId id, LinkHandles handles) {
  Retire(std::move(handles));
  spec_.events->LinkClosed(spec_.handle, id);
}

void MessagePort::Retire(LinkHandles handles) {
  if (sends_retired_ != sends_posted_) closing_.emplace_back(sends_posted_, std::move(handles));
}

void MessagePort::SetAddress(const Gid& gid, uint16_t lid) {
  if (gid.bytes != self_.gid || lid != self_.lid) transport_.OnMoved(TransportNow());
  spec_.address.gid = gid;
  self_.gid = gid.bytes;
  self_.lid = lid;
}

std::span<std::byte> MessagePort::NextPacket(const MessageLink& link) noexcept {
  const uint32_t mtu = this->mtu();
  if (link.local) {
    if (local_sizes_.size() == kLocalPackets) return {};
    return {&local_packets_[local_sizes_.size() * stride_], mtu};
  }
  // With the device stopped, packets are lost as on a dead wire, and timers keep their meaning.
  if (resetting_ || broken_) return {Slot(spec_.send_depth + spec_.receive_depth), mtu};
  if (sends_posted_ - sends_retired_ == spec_.send_depth || batch_.size() == kBudget) return {};
  // Going back to the first buffer whenever we can keeps the few that are in use in the cache.
  if (sends_posted_ == sends_retired_) first_slot_send_ = sends_posted_;
  return {Slot((sends_posted_ - first_slot_send_) & (spec_.send_depth - 1)) + prefix_bytes_, mtu};
}

void MessagePort::SendPacket(const MessageLink& link, uint8_t path, size_t bytes) noexcept {
  if (link.local) return local_sizes_.push_back(bytes);
  if (resetting_ || broken_) return;
  std::byte* packet = Slot((sends_posted_ - first_slot_send_) & (spec_.send_depth - 1));
  if (prefix_bytes_ != 0) [[unlikely]]
    std::memcpy(packet, &self_.gid, sizeof self_.gid);
  packet[prefix_bytes_ + kQpnTopOffset] = static_cast<std::byte>(self_.qpn >> 16);
  batch_.push_back({.id = 2 * sends_posted_,
                    .data = packet,
                    .length = static_cast<uint32_t>(prefix_bytes_ + bytes),
                    .key = spec_.key,
                    .destination = link.handles[path].get(),
                    .qpn = link.host.qpn,
                    .qkey = kTransportQkey,
                    .signalled = port_.spec.unordered_sends});
  ++sends_posted_;
}

size_t MessagePort::PollDevice() noexcept {
  if (!polled_) return 0;
  std::array<device::Completion, kBudget> completions;
  const int count = broken_ ? 0 : spec_.completions->Poll(completions);
  if (count <= 0) {
    broken_ |= count < 0;
    return 0;
  }
  idle_.Reset();
  const transport::Time now = TransportNow();
  size_t used = 0;
  for (const device::Completion& completion : std::span(completions).first(count)) {
    const uint64_t number = completion.id / 2;
    const bool receive = completion.id % 2 != 0;
    if (receive ? number != receives_retired_ || number == receives_posted_
                : number < sends_retired_ || number >= sends_posted_) [[unlikely]] {
      context_.counters.Add(Counter::kStaleCompletions);
      continue;
    }
    if (!receive) {
      OnSendFinished(number);  // To the transport, a failed send is a lost packet.
    } else {
      if (completion.status == device::kSuccess) Deliver(completion, now);
      ++receives_retired_;
      ++used;
    }
    if (completion.halted) [[unlikely]]
      Halt();
  }
  // In batches, and only after the burst: posting may overwrite the headers of its completions.
  const size_t unposted = spec_.receive_depth - (receives_posted_ - receives_retired_);
  if (used != 0 && unposted >= spec_.receive_depth / 16) PostReceives(unposted);
  return count;
}

void MessagePort::Deliver(const device::Completion& completion, transport::Time now) noexcept {
  transport::Host from{
      .qpn = completion.source_qpn, .lid = completion.source_lid, .port = self_.port};
  bool marked = false;
  if (completion.grh != nullptr) {
    const device::GrhAddresses addresses = device::ParseGrh(completion.grh);
    if (addresses.destination != spec_.address.gid && !port_.spec.Has(addresses.destination))
        [[unlikely]] {
      return context_.counters.Add(Counter::kDropWrongDestination);
    }
    from.gid = addresses.source.bytes;
    marked = device::HasCongestionMark(completion.grh, addresses.source.IsIpv4());
  }
  const std::byte* packet =
      Slot(spec_.send_depth + (receives_retired_ & (spec_.receive_depth - 1)));
  if (prefix_bytes_ != 0) [[unlikely]]
    std::memcpy(&from.gid, packet, sizeof from.gid);
  const uint32_t bytes = completion.length - std::min(completion.length, prefix_bytes_);
  if (port_.spec.garbles_qpn_top) [[unlikely]]
    from.qpn = (from.qpn & 0xffff) | std::to_integer<uint32_t>(packet[kQpnTopOffset]) << 16;
  if (marked) [[unlikely]]
    return transport_.ReceiveMarked(from, {packet + prefix_bytes_, bytes}, now);
  transport_.Receive(from, {packet + prefix_bytes_, bytes}, now);
}

void MessagePort::OnSendFinished(uint64_t number) noexcept {
  if (!port_.spec.unordered_sends) [[likely]]
    return RetireSends(number + 1);
  const size_t mask = spec_.send_depth - 1;
  finished_early_[number & mask] = true;
  for (; finished_early_[sends_retired_ & mask]; RetireSends(sends_retired_ + 1)) {
    finished_early_[sends_retired_ & mask] = false;
  }
}

void MessagePort::RetireSends(uint64_t end) noexcept {
  sends_retired_ = end;
  while (!closing_.empty() && closing_.front().first <= end) closing_.pop_front();
}

void MessagePort::PostReceives(size_t count) noexcept {
  std::array<device::ReceiveRequest, kBudget> requests;
  while (count != 0 && !resetting_) {
    const auto burst = std::span(requests).first(std::min(count, requests.size()));
    for (device::ReceiveRequest& request : burst) {
      const uint64_t number = receives_posted_++;
      request = {2 * number + 1, Slot(spec_.send_depth + (number & (spec_.receive_depth - 1))),
                 spec_.address.mtu, spec_.key};
    }
    if (spec_.queue->PostReceives(burst) != burst.size()) Halt();
    count -= burst.size();
  }
}

void MessagePort::Halt(bool afresh) noexcept {
  if (spec_.queue == nullptr) return;
  reset_again_ |= afresh && resetting_;
  if (std::exchange(resetting_, true)) return;
  context_.counters.Add(Counter::kQueueResets);
  spec_.events->PortHalted(spec_.handle);
}

void MessagePort::FinishReset(bool succeeded) {
  StartPolling();
  while (PollDevice() == kBudget) {
  }
  broken_ |= !succeeded;
  if (broken_) return;
  RetireSends(sends_posted_);
  finished_early_.assign(spec_.send_depth, false);
  receives_retired_ = receives_posted_;
  resetting_ = false;
  if (std::exchange(reset_again_, false)) return Halt();
  if (std::exchange(self_.qpn, spec_.queue->number()) != self_.qpn) {
    spec_.queue->Stop();
    spec_.queue->Start();
    transport_.OnMoved(TransportNow());
  }
  PostReceives(spec_.receive_depth);
}

void MessagePort::StartPolling() noexcept {
  idle_.Reset();
  if (!std::exchange(polled_, true)) ++port_.polled_queues;
}

void MessagePort::ArmIfIdle() noexcept {
  if (polled_ && idle_.Expired()) TryArmDevice();
}

bool MessagePort::TryArmDevice() noexcept {
  if (!polled_) return true;
  broken_ = broken_ || !spec_.completions->Arm();
  if (PollDevice() != 0) return false;
  polled_ = false;
  --port_.polled_queues;
  return true;
}

}  // namespace rdmad::engine
