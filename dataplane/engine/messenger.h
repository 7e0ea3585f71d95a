#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/engine/message_port.h"
#include "dataplane/engine/rc_links.h"

namespace rdmad::engine {

// One engine's transport, and the ports that carry its links. An endpoint can be reached through
// any of them. Engine thread only.
class Messenger final : private transport::Network {
 public:
  Messenger(Context& context, std::deque<Port>& ports, const transport::Config& config,
            transport::Secrets& secrets)
      : rc_(context, transport_, ports), transport_(config, *this, secrets, &rc_) {}

  RcLinks& rc() noexcept { return rc_; }
  transport::Transport& transport() noexcept { return transport_; }
  const std::vector<std::unique_ptr<MessagePort>>& ports() const noexcept { return ports_; }

  void AddPort(Context& context, Port& port, MessagePortSpec spec);

  // Returns how much it moved. Timers run only if `check_timers`, which costs a clock read.
  size_t Transmit(bool check_timers) noexcept {
    const transport::Time deadline = transport_.deadline();
    const bool due =
        check_timers ? deadline != transport::kNever : deadline == transport::Time::min();
    return due ? RunTransport() : 0;
  }

  // With no address handle, the link's messages fail.
  void SetLink(transport::LinkId link, LinkHandles handles);

  // A port's MTU may have changed.
  void RefreshMtus();

  // Leaves the devices. Returns what must outlive their queue pairs.
  std::vector<std::shared_ptr<const void>> Detach();

  // Carries the ports' addresses. The result turns the predecessor's hosts into ours, and `moved`
  // says whether peers must be told.
  std::function<transport::Host(const transport::Host&)> CarryPorts(Archive& archive,
                                                                    const PortMap& ports,
                                                                    bool& moved);

 private:
  uint32_t OpenLink(transport::LinkId id, const transport::Host& host) override;
  void OnSilence(transport::LinkId id) override;
  void OnFailover(transport::LinkId id) override;
  void OnNarrowPath(transport::LinkId id, uint32_t mtu) override;
  void CloseLink(transport::LinkId id) override;
  std::span<std::byte> NextPacket(transport::LinkId id) override;
  void SendPacket(transport::LinkId id, uint8_t path, size_t bytes) override;

  size_t RunTransport() noexcept;
  MessageLink PlanLink(const transport::Host& host) const;
  const MessageLink& LinkOf(transport::LinkId id) noexcept;

  RcLinks rc_;
  transport::Transport transport_;
  std::vector<std::unique_ptr<MessagePort>> ports_;
  absl::flat_hash_map<transport::LinkId, MessageLink> links_;
  std::pair<transport::LinkId, const MessageLink*> last_link_{};
  // Links that need no address handle, and how many paths each has.
  std::vector<std::pair<transport::LinkId, uint8_t>> new_links_;
};

}  // namespace rdmad::engine
