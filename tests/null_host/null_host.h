#pragma once

#include <deque>
#include <optional>

#include "common/rings/endpoint_rings.h"
#include "dataplane/engine/loop.h"
#include "tests/null_host/null_device.h"
#include "tests/support/seeded_secrets.h"

namespace rdmad::testing {

struct NullEndpoint {
  rings::EndpointRings rings;
  Address address;
  uint64_t vector = 0;
  uint64_t region = 0;
  std::array<std::span<std::byte>, 2> ring_memory;
  std::span<std::byte> memory;  // The region's.
};

// A real engine loop on the null device, and the little of a control plane that it needs.
class NullHost final : engine::Events, engine::MessagePortEvents, engine::RcEvents {
 public:
  static constexpr uint32_t kMtu = 4096;

  NullHost(NullWire& wire, bool with_rc);
  ~NullHost() override;

  // Its region has `bytes`, and its rings `depth`.
  NullEndpoint& Open(bool messages, uint32_t depth, size_t bytes, bool managed = false);
  uint64_t AddPeer(const NullEndpoint& from, const Address& to);
  void ConnectRc(NullHost& other);

  engine::Loop& loop() { return *loop_; }
  // Answers what the engine has asked for.
  void Serve();

 private:
  void RouteWanted(size_t, uint64_t, uint64_t) override {}
  void ExpiredPeerLost(uint64_t, uint64_t) override {}
  void QueueHalted(uint64_t) override {}
  void QueueFailed(uint64_t, rings::Failure) override {}
  void LinkWanted(uint64_t, transport::LinkId link, const Address&) override {
    wanted_links_.push_back(link);
  }
  void LinkClosed(uint64_t, transport::LinkId) override {}
  void PortHalted(uint64_t) override {}
  void RcWanted(uint64_t, const transport::Host&) override {}
  void RcUnknown(uint64_t, const transport::Host&, uint64_t) override {}
  void RcSignalled(uint64_t, const transport::Host&, std::span<const std::byte>) override {}
  void RcClosed(uint64_t, const transport::Host&, uint64_t,
                std::optional<device::Completion>) override {}

  uint64_t NewHandle();
  std::shared_ptr<std::byte> NewMemory(size_t bytes);
  std::shared_ptr<NullCompletions> NewCompletions(uint64_t cookie);

  NullWire& wire_;
  transport::SeededSecrets secrets_{NewIncarnation()};
  NullChannel channel_;
  engine::Alarm alarm_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::deque<NullCompletions> completions_;
  std::vector<os::Descriptor> sockets_;
  std::optional<engine::Loop> loop_;
  std::deque<NullEndpoint> endpoints_;
  std::vector<uint64_t> queues_;
  std::vector<transport::LinkId> wanted_links_;
  uint64_t message_port_ = 0;
  Address address_{.gid = NullWire::kGid, .qkey = kTransportQkey, .mtu = kMtu};
  uint32_t handles_ = 0;
  uint32_t peers_ = 0;
};

}  // namespace rdmad::testing
