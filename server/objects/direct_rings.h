#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "common/base/status.h"
#include "common/os/snapshot.h"
#include "common/rings/direct_ring.h"
#include "dataplane/engine/engine.h"
#include "dataplane/engine/queue_pair.h"
#include "server/objects/records.h"

namespace rdmad::resources {

// What one end of a direct ring is given.
struct DirectEnd {
  uint64_t handle = 0;
  os::Descriptor file;
  os::Descriptor wake_socket;  // Wakes the other end.
  rings::PeerRecord sender;
};

// Makes the rings through which two endpoints of one user talk with no engine between them. It
// counts their traffic, and tells a sender of what was never read. Control thread only.
class DirectRings {
 public:
  explicit DirectRings(engine::EngineGroup& engines) : engines_(engines) {}

  // For each managed message queue pair. Removing one ends its rings, and an unknown one is
  // ignored.
  void AddQueuePair(QueuePair& queue, bool may_receive);
  void RemoveQueuePair(const QueuePair& queue);

  absl::StatusOr<DirectEnd> Offer(OwnerId owner, uint64_t queue, uint64_t peer_incarnation);
  absl::StatusOr<DirectEnd> Accept(OwnerId owner, uint64_t handle);
  absl::Status End(OwnerId owner, uint64_t handle, bool by_receiver);

  // Brings the counters of the engines and the queue pairs up to date.
  void CountTraffic();
  // After the queue pairs.
  void Carry(os::Snapshot& snapshot);
  size_t size() const { return rings_.size(); }

 private:
  struct Party {
    QueuePair* queue = nullptr;
    std::set<uint64_t> outgoing;
    std::set<uint64_t> incoming;
  };
  // It lasts until its receiver has done with it.
  struct Ring {
    Party* sender = nullptr;  // Null once it has gone.
    Party* receiver = nullptr;
    os::SharedMemory memory;
    bool accepted = false;
    access::Charge charge;
    uint64_t counted = 0;
    uint64_t counted_bytes = 0;

    absl::Status Charge() {
      charge = access::Charge(receiver->queue->charge.account());
      RDMAD_RETURN_IF_ERROR(charge.Add(access::Quota::kPinnedBytes, sizeof(rings::DirectRing)));
      return charge.Add(access::Quota::kDescriptors);
    }
    rings::DirectRing& shared() const {
      return *reinterpret_cast<rings::DirectRing*>(memory.mapping.data());
    }
  };

  void Count(Ring& ring, uint64_t sent);
  void EndSending(uint64_t handle, bool sender_has_gone);
  void Remove(uint64_t handle);
  template <typename Action>
  void OnEngine(const Party& party, Action action);

  engine::EngineGroup& engines_;
  std::map<uint64_t, Party> parties_;     // By the queue pair's handle.
  std::map<uint64_t, Party*> receivers_;  // By incarnation.
  std::map<uint64_t, Ring> rings_;
};

}  // namespace rdmad::resources
