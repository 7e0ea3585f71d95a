// The control thread's record of each kind of object.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <vector>

#include "common/os/mapping.h"
#include "dataplane/engine/loop.h"
#include "server/objects/types.h"
#include "server/ports/ports.h"
#include "server/routing/address_table.h"
#include "server/runtime/event.h"

namespace rdmad::resources {

struct Object {
  virtual ~Object() = default;
  virtual Kind kind() const = 0;
  virtual Identity& identity() = 0;

  std::vector<Object*> parts;         // What it is built on; these outlive it.
  std::map<uint64_t, Object*> users;  // What is built on it, by handle.
  access::Charge charge;
  std::function<void()> release;  // If set, it takes the object out of the engines and of routing.
};

template <Kind ObjectKind, typename ObjectInfo>
struct ObjectOf : Object {
  using Info = ObjectInfo;
  static constexpr Kind kKind = ObjectKind;

  Kind kind() const final { return kKind; }
  Identity& identity() final { return info; }
  virtual Info Report() const { return info; }

  Info info;
};

struct Domain : ObjectOf<Kind::kProtectionDomain, DomainInfo> {
  Port* port = nullptr;
  std::shared_ptr<device::ProtectionDomain> device;
  bool for_rc = false;  // `device` is the one that the port's RC links use.
};

struct Region : ObjectOf<Kind::kMemoryRegion, RegionInfo> {
  std::shared_ptr<os::SharedMemory> memory;
  std::set<size_t> rc_ports;  // Those on which an engine has asked for a key.
};

struct CompletionQueue : ObjectOf<Kind::kCompletionQueue, CompletionQueueInfo> {
  Port* port = nullptr;
  uint64_t cookie = 0;  // The engine's and the device's name for it, which predates its handle.
  std::shared_ptr<device::CompletionQueue> device;
  bool only_messages = false;
  std::shared_ptr<os::SharedMemory> ring;
  std::shared_ptr<os::Descriptor> engine_socket = std::make_shared<os::Descriptor>();
  os::Descriptor client_socket;  // While no program has it.

  OwnerId holder = 0;    // The last to attach it; see Attachments.
  bool used = false;     // Its rings are no longer as they were made.
  bool managed = false;  // By the client core, whose state no later client could take up.
  // The gRPC calls that wait for a completion, and what watches `client_socket` for them.
  std::map<const void*, std::function<void()>> waiters;
  std::unique_ptr<runtime::Event> wake_event;

  void WakeWaiters() const {
    for (const auto& [waiter, wake] : waiters) wake();
  }
};

struct AddressHandle : ObjectOf<Kind::kAddressHandle, AddressHandleInfo> {
  CachedHandle* cached = nullptr;
  bool sent_through = false;  // Some queue pair may have it among its `handle_peers`.
};

struct Vector : ObjectOf<Kind::kAddressVector, VectorInfo> {
  // Each entry that has been inserted into a shared table, with the number of vectors that have it.
  using Insertions = std::map<uint64_t, size_t>;

  // Of a shared table it has the group's members, and what it has inserted itself.
  bool Has(const Entry& entry) const {
    if (entry.hidden()) return false;
    return all_insertions == nullptr || entry.followed || insertions.contains(entry.id);
  }
  VectorInfo Report() const override {
    VectorInfo report = info;
    report.table = table->id;
    report.size = table->entries.size();
    if (all_insertions == nullptr) return report;
    for (const auto& [id, vectors] : *all_insertions) {
      if (const Entry* entry = table->entries.Find(id); entry != nullptr && !Has(*entry))
        --report.size;
    }
    return report;
  }

  Domain* domain = nullptr;
  std::shared_ptr<AddressTable> table;
  std::shared_ptr<Insertions> all_insertions;  // Null unless the table can be shared.
  std::set<uint64_t> insertions;
  std::string viewer;  // Empty unless the table can be shared.
};

struct QueuePair : ObjectOf<Kind::kQueuePair, QueuePairInfo> {
  CompletionQueue* completions = nullptr;
  Vector* vector = nullptr;
  Address first_address;
  std::shared_ptr<os::SharedMemory> rings;
  std::shared_ptr<device::QueuePair> device;      // For datagrams.
  std::shared_ptr<engine::KeepAlive> keep_alive;  // Dropped only after `device` has been destroyed.
  bool in_engine = true;
  bool confirms = false;
  OwnerId holder = 0;  // These two are as in CompletionQueue.
  bool used = false;

  std::shared_ptr<AddressTable> table;  // Its vector's, or else its own.
  // The hidden entries that its sends through address handles have made.
  using HandlePeer = std::tuple<uint64_t /*handle*/, uint32_t /*qpn*/, uint32_t /*qkey*/>;
  std::map<HandlePeer, uint64_t> handle_peers;
};

struct Endpoint : ObjectOf<Kind::kEndpoint, EndpointInfo> {};

}  // namespace rdmad::resources
