// The control thread's record of each kind of object.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "common/os/mapping.h"
#include "dataplane/engine/loop.h"
#include "server/resources/entries.h"
#include "server/resources/ports.h"
#include "server/resources/types.h"

namespace rdmad::resources {

struct Object {
  virtual ~Object() = default;
  virtual Kind kind() const = 0;
  virtual Identity& identity() = 0;

  std::vector<Object*> parts;         // What it is built on; these outlive it.
  std::map<uint64_t, Object*> users;  // What is built on it, by handle.
  Charge charge;
};

template <Kind ObjectKind, typename ObjectInfo>
struct ObjectOf : Object {
  using Info = ObjectInfo;
  static constexpr Kind kKind = ObjectKind;

  Kind kind() const final { return kKind; }
  Identity& identity() final { return info; }

  Info info;
};

struct Domain : ObjectOf<Kind::kProtectionDomain, DomainInfo> {
  Port* port = nullptr;
  std::shared_ptr<device::ProtectionDomain> device;
  bool for_lanes = false;  // `device` is the one that the port's RC links use.
};

struct Region : ObjectOf<Kind::kMemoryRegion, RegionInfo> {
  std::shared_ptr<os::SharedMemory> memory;
  std::set<size_t> lane_ports;  // Those on which an engine has asked for a key.
};

struct CompletionQueue : ObjectOf<Kind::kCompletionQueue, CompletionQueueInfo> {
  Port* port = nullptr;
  uint64_t cookie = 0;  // The engine's and the device's name for it, which predates its handle.
  std::shared_ptr<device::CompletionQueue> device;
  std::shared_ptr<os::SharedMemory> ring;
  os::Descriptor engine_socket;
  os::Descriptor client_socket;  // Until a client takes it.
};

struct AddressHandle : ObjectOf<Kind::kAddressHandle, AddressHandleInfo> {
  CachedHandle* cached = nullptr;
};

struct Vector : ObjectOf<Kind::kAddressVector, VectorInfo> {
  Domain* domain = nullptr;
  std::vector<const Port*> ports;  // The domain's first; only messages have others.
  Entries entries;
  std::map<size_t, size_t> queue_pairs_by_engine;  // These engines hold a copy.
  std::shared_ptr<void> subscription;
  transport::GroupTags group_tags;
};

struct QueuePair : ObjectOf<Kind::kQueuePair, QueuePairInfo> {
  CompletionQueue* completions = nullptr;
  Vector* vector = nullptr;
  Address first_address;
  std::shared_ptr<os::SharedMemory> rings;
  std::shared_ptr<device::QueuePair> device;  // For datagrams.
  std::shared_ptr<engine::Remains> remains;   // Dropped only after `device` has been destroyed.
  bool in_engine = true;
};

struct Endpoint : ObjectOf<Kind::kEndpoint, EndpointInfo> {};

}  // namespace rdmad::resources
