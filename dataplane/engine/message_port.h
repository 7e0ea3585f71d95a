#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "dataplane/engine/context.h"
#include "dataplane/transport/transport.h"

namespace rdmad::engine {

class MessagePort;

struct MessageLink {
  MessagePort* port = nullptr;
  LinkHandles handles;
  transport::Host host;
  bool local = false;    // To this very port.
  bool over_rc = false;  // One end has no UD.

  uint32_t mtu() const noexcept;
};

// The UD queue pair that all of an engine's message endpoints share on one port. Packets are built
// in, and land in, the port's own buffers. A port with no UD only loops packets back. Engine thread
// only.
class MessagePort final {
 public:
  MessagePort(Context& context, Port& port, MessagePortSpec spec, transport::Transport& transport);
  MessagePort(const MessagePort&) = delete;
  MessagePort& operator=(const MessagePort&) = delete;
  ~MessagePort();

  uint64_t handle() const noexcept { return spec_.handle; }
  const transport::Host& self() const noexcept { return self_; }
  uint32_t mtu() const noexcept {
    return std::min(spec_.address.mtu, port_.spec.mtu) - prefix_bytes_;
  }
  bool broken() const noexcept { return broken_; }

  // As in transport::Network. Packets leave at Flush.
  void WantLink(transport::LinkId id, const transport::Host& host);
  void OnSilence(transport::LinkId id) { spec_.events->LinkSilent(spec_.handle, id); }
  void OnFailover(transport::LinkId id) { spec_.events->LinkFailedOver(spec_.handle, id); }
  void OnNarrowPath(transport::LinkId id, uint32_t mtu) {
    spec_.events->LinkNarrow(spec_.handle, id, mtu);
  }
  void CloseLink(transport::LinkId id, LinkHandles handles);
  // Drops them once the sends that may name them have completed.
  void Retire(LinkHandles handles);
  std::span<std::byte> NextPacket(const MessageLink& link) noexcept;
  void SendPacket(const MessageLink& link, uint8_t path, size_t bytes) noexcept;
  void Flush(transport::Time now) noexcept;

  // Returns how much it moved.
  size_t PollDevice() noexcept;

  // As for a CompletionQueue.
  void StartPolling() noexcept;
  void ArmIfIdle() noexcept;
  bool TryArmDevice() noexcept;

  // Asks for a reset; with `afresh`, for one that starts from now on.
  void Halt(bool afresh = false) noexcept;
  void FinishReset(bool succeeded);
  void SetAddress(const Gid& gid, uint16_t lid);

  // Leaves the device, and adds to `needed` what must outlive its queue pair.
  void Detach(std::vector<std::shared_ptr<const void>>& needed);

 private:
  void Deliver(const device::Completion& completion, transport::Time now) noexcept;
  void OnSendFinished(uint64_t number) noexcept;
  void RetireSends(uint64_t end) noexcept;
  void PostReceives(size_t count) noexcept;
  std::byte* Slot(size_t index) const noexcept { return spec_.memory.data() + index * stride_; }

  Context& context_;
  Port& port_;
  MessagePortSpec spec_;
  transport::Host self_;
  size_t stride_;
  // Where the device does not say who sent a packet, its sender's GID goes in front.
  uint32_t prefix_bytes_;
  transport::Transport& transport_;

  // Address handles that links have let go, each kept until the sends before its mark have
  // completed.
  std::deque<std::pair<uint64_t, LinkHandles>> closing_;

  // Requests are numbered, and a number gives the buffer. An id is twice it, plus 1 for a receive.
  uint64_t sends_posted_ = 0;
  uint64_t sends_retired_ = 0;
  uint64_t first_slot_send_ = 0;
  uint64_t receives_posted_ = 0;
  uint64_t receives_retired_ = 0;
  std::vector<bool> finished_early_;  // By send, where they complete in any order.
  std::vector<device::SendRequest> batch_;
  std::vector<std::byte> local_packets_;
  std::vector<size_t> local_sizes_;

  IdleTimer idle_;
  bool polled_ = false;
  bool resetting_ = false;
  bool reset_again_ = false;
  bool broken_ = false;
};

}  // namespace rdmad::engine
