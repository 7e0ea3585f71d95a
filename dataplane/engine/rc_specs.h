// What the control plane gives an engine for its RC links, and what it hears back.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "dataplane/device/burst.h"
#include "dataplane/transport/types.h"

namespace rdmad::engine {

// Memory that a closed link's queue pairs may still touch. Release it after they are destroyed.
using KeepAlive = std::vector<std::shared_ptr<const void>>;

// A link has a rail for each pair of ports, and a rail a queue pair for each flow label.
inline constexpr size_t kMaxRails = 4;
inline constexpr size_t kQueuePairsPerRail = 4;
// A queue pair has receives for one stream at a time. Its sends can pile up while acknowledgements
// are lost.
inline constexpr uint32_t kQueuePairReceives = 4;
inline constexpr uint32_t kQueuePairSends = 4 * kQueuePairReceives;
// Of the queue pair for packets, in each direction.
inline constexpr uint32_t kRcPacketDepth = 32;
inline constexpr uint32_t kRcPacketBytes = 4096;

struct RcRailSpec {
  size_t port = 0;
  std::shared_ptr<device::CompletionQueue> completions;
  std::array<std::shared_ptr<device::QueuePair>, kQueuePairsPerRail> queue_pairs;
  uint32_t speed = 0;     // The slower end's, in any unit; 0 if unknown.
  bool connected = true;  // False: it only keeps the two ends' rails in step.
  uint32_t segments = 1;  // The most that a request may have at both ends.
};

// For the transport's packets, where one end has no UD. It uses the first rail's completion queue.
struct RcPacketsSpec {
  static constexpr size_t kStride = kRcPacketBytes + 64;
  static constexpr size_t kBytes = kStride * 2 * kRcPacketDepth;

  std::shared_ptr<device::QueuePair> queue;
  std::shared_ptr<std::byte> memory;
  uint32_t key = 0;
};

// The engine holds the only references to the queue pairs, so dropping them closes the link.
struct RcLinkSpec {
  uint64_t handle = 0;  // Also the cookie of its completion queues.
  uint64_t id = 0;      // The name that both ends use.
  transport::Host host;
  std::vector<RcRailSpec> rails;  // The first is on the port of `host`.
  RcPacketsSpec packets;
  bool accepted = false;                  // This end answered, so the other has yet to connect.
  transport::Time set_up{};               // How long making it has taken.
  std::shared_ptr<KeepAlive> keep_alive;  // Outlives the queue pairs.
};

// Called on an engine's thread, never for each message. `port` is a message port's handle.
class RcEvents {
 public:
  virtual ~RcEvents() = default;
  // Answer with RcLinks::Add. It is repeated while the need lasts.
  virtual void RcWanted(uint64_t port, const transport::Host& host) = 0;
  // The peer uses a link that this engine does not have.
  virtual void RcUnknown(uint64_t port, const transport::Host& host, uint64_t id) = 0;
  virtual void RcSignalled(uint64_t port, const transport::Host& host,
                           std::span<const std::byte> signal) = 0;
  // Call RcLinks::Forget once its queue pairs have been destroyed.
  virtual void RcClosed(uint64_t port, const transport::Host& host, uint64_t id,
                        std::optional<device::Completion> failure) = 0;
};

}  // namespace rdmad::engine
