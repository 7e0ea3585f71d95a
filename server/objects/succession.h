#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/os/snapshot.h"
#include "server/objects/addresses.h"
#include "server/objects/memory.h"
#include "server/objects/queues.h"

namespace rdmad::resources {

// Hands all objects but the daemon's own to a successor, under their handles. That makes each as a
// client would, around the memory and sockets that it has now. For one thread that may block.
class Succession {
 public:
  struct Parts {
    runtime::Threads& threads;
    Ports& ports;
    ObjectTable& table;
    Router& router;
    MessagePorts& message_ports;
    DirectRings& direct_rings;
    Memory& memory;
    Queues& queues;
    Addresses& addresses;
  };

  explicit Succession(const Parts& parts) : parts_(parts) {}

  // Just above the last engine that has a queue of a client's.
  size_t EnginesInUse();
  // While they are held, no vector gets a new peer id, which the snapshot would lack.
  void HoldGroupUpdates();
  void ReleaseGroupUpdates();

  // Loading needs the owners.
  absl::Status Carry(os::Snapshot& snapshot);
  // After loading.
  const engine::PortMap& ports() const { return port_map_; }
  // The endpoints that have other addresses here. It gives them once.
  std::vector<EndpointInfo> TakeMoved() { return std::exchange(moved_, {}); }
  // Waits until the address handles that the engines have asked for so far have been made.
  void AwaitRoutes();

 private:
  absl::Status CarryOnControl(os::Snapshot& snapshot);
  absl::Status CarryPorts(os::Snapshot& snapshot);
  // Each saves `old`. When it loads, that is blank but for its identity.
  template <typename T>
  absl::Status CarryAs(os::Snapshot& snapshot, Object* object, const Identity& identity);
  absl::Status Carry(os::Snapshot& snapshot, Domain& old);
  absl::Status Carry(os::Snapshot& snapshot, Region& old);
  absl::Status Carry(os::Snapshot& snapshot, CompletionQueue& old);
  absl::Status Carry(os::Snapshot& snapshot, QueuePair& old);
  absl::Status Carry(os::Snapshot& snapshot, AddressHandle& old);
  absl::Status Carry(os::Snapshot& snapshot, Vector& old);
  absl::Status Carry(os::Snapshot& snapshot, Endpoint& old);
  // Messages can use any port, if that one is no longer there.
  std::string ChoosePort(const std::string& former, bool for_messages);

  const Parts parts_;
  engine::PortMap port_map_;
  std::map<uint64_t, const Vector*> first_of_table_;
  // They wait for their neighbours, and so are made off the control thread.
  std::vector<std::function<absl::Status()>> address_handles_;
  std::vector<EndpointInfo> moved_;
};

}  // namespace rdmad::resources
