#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/engine/context.h"
#include "dataplane/transport/transport.h"

namespace rdmad::engine {

// One engine's transport on one port, and the UD queue pair that all its message endpoints share.
// Packets are built in, and land in, the port's own buffers. Engine thread only.
class MessagePort final : private transport::Network {
 public:
  MessagePort(Context& context, Port& port, MessagePortSpec spec);
  MessagePort(const MessagePort&) = delete;
  MessagePort& operator=(const MessagePort&) = delete;
  ~MessagePort() override;

  uint64_t handle() const noexcept { return spec_.handle; }
  transport::Transport& transport() noexcept { return transport_; }
  bool broken() const noexcept { return broken_; }

  // Each returns how much it moved. Timers run only if `check_timers`, which costs a clock read.
  size_t Transmit(bool check_timers) noexcept {
    const transport::Time deadline = transport_.deadline();
    const bool due =
        check_timers ? deadline != transport::kNever : deadline == transport::Time::min();
    return due ? RunTransport() : 0;
  }
  size_t PollDevice() noexcept;

  // As for a CompletionQueue.
  void StartPolling() noexcept;
  void ArmIfIdle() noexcept;
  bool TryArmDevice() noexcept;

  // With no address handle, the link's messages fail.
  void SetLink(transport::LinkId link, LinkHandles handles);
  void FinishReset(bool succeeded);

  // Leaves the device. Returns what must outlive the device's queue pair.
  std::vector<std::shared_ptr<const void>> Detach();

 private:
  struct Link {
    LinkHandles handles;
    uint32_t qpn = 0;
    bool local = false;  // To this very port.
  };

  void OpenLink(transport::LinkId id, const transport::Host& host) override;
  void CloseLink(transport::LinkId id) override;
  std::span<std::byte> NextPacket(transport::LinkId id) override;
  void SendPacket(transport::LinkId id, uint8_t path, size_t bytes) override;

  size_t RunTransport() noexcept;
  const Link& LinkOf(transport::LinkId id) noexcept;
  void Deliver(const device::Completion& completion, transport::Time now) noexcept;
  void RetireSends(uint64_t end) noexcept;
  void PostReceives(size_t count) noexcept;
  void Halt() noexcept;
  std::byte* Slot(size_t index) const noexcept { return spec_.memory.data() + index * stride_; }

  Context& context_;
  Port& port_;
  MessagePortSpec spec_;
  transport::Host self_;
  size_t stride_;
  transport::Transport transport_;

  absl::flat_hash_map<transport::LinkId, Link> links_;
  std::pair<transport::LinkId, const Link*> last_link_{};
  std::vector<transport::LinkId> new_local_links_;
  // Address handles of closed links, each kept until the sends before its mark have completed.
  std::deque<std::pair<uint64_t, LinkHandles>> closing_;

  // Requests are numbered, and a number gives the buffer. An id is twice it, plus 1 for a receive.
  uint64_t sends_posted_ = 0;
  uint64_t sends_retired_ = 0;
  uint64_t first_slot_send_ = 0;
  uint64_t receives_posted_ = 0;
  uint64_t receives_retired_ = 0;
  std::vector<device::SendRequest> batch_;
  std::vector<std::byte> local_packets_;
  std::vector<size_t> local_sizes_;

  IdleTimer idle_;
  bool polled_ = false;
  bool resetting_ = false;
  bool broken_ = false;
};

}  // namespace rdmad::engine
