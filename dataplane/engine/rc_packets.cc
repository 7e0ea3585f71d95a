#include "dataplane/engine/rc_packets.h"

namespace rdmad::engine {

bool RcPackets::Start() {
  sizes_.reserve(kRcPacketDepth);
  spec_.queue->Start();
  return Repost();
}

void RcPackets::Stop() {
  std::exchange(spec_.queue, nullptr)->Stop();
  sizes_.clear();
}

std::byte* RcPackets::SendSlot(uint64_t number) const noexcept {
  return spec_.memory.get() + number % kRcPacketDepth * RcPacketsSpec::kStride;
}

std::byte* RcPackets::ReceiveSlot(uint64_t number) const noexcept {
  return SendSlot(number) + kRcPacketDepth * RcPacketsSpec::kStride;
}

std::span<std::byte> RcPackets::Next() const noexcept {
  const uint64_t number = sends_posted_ + sizes_.size();
  if (number - sends_retired_ == kRcPacketDepth) return {};
  return {SendSlot(number), kRcPacketBytes};
}

bool RcPackets::Flush() noexcept {
  std::array<device::SendRequest, kRcPacketDepth> requests;
  const auto batch = std::span(requests).first(sizes_.size());
  for (size_t i = 0; i < batch.size(); ++i) {
    batch[i] = {.id = kSendBit + sends_posted_,
                .data = SendSlot(sends_posted_++),
                .length = sizes_[i],
                .key = spec_.key,
                .signalled = i + 1 == batch.size()};
  }
  sizes_.clear();
  return spec_.queue->PostSends(batch) == batch.size();
}

std::span<const std::byte> RcPackets::OnReceived(uint32_t length) noexcept {
  return {ReceiveSlot(receives_retired_++), length};
}

bool RcPackets::Repost() noexcept {
  std::array<device::ReceiveRequest, kRcPacketDepth> requests;
  const auto batch =
      std::span(requests).first(kRcPacketDepth - (receives_posted_ - receives_retired_));
  if (batch.size() < kRcPacketDepth / 4) return true;
  for (device::ReceiveRequest& request : batch) {
    request = {kReceiveBit, ReceiveSlot(receives_posted_++), kRcPacketBytes, spec_.key};
  }
  return spec_.queue->PostReceives(batch) == batch.size();
}

}  // namespace rdmad::engine
