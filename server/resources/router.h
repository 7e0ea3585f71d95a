#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/engine/engine.h"
#include "server/resources/address_handle_cache.h"
#include "server/resources/object_table.h"

namespace rdmad::resources {

// Changes address vectors, keeps the engines' copies in step, and finds a route when an engine
// first sends to a peer. Control thread only.
class Router {
 public:
  Router(const ObjectTable& objects, engine::EngineGroup& engines, Executor& control,
         Reaper& reaper);

  AddressHandleCache& cache() { return cache_; }

  std::vector<absl::StatusOr<EntryInfo>> Insert(Vector& vector, std::span<const NewEntry> entries);
  std::vector<absl::StatusOr<EntryInfo>> Remove(Vector& vector, std::span<const EntryKey> keys);
  void Follow(Vector& vector, bool snapshot, std::span<const MemberChange> changes);
  void Clear(Vector& vector);

  static absl::StatusOr<EntryInfo> Lookup(Vector& vector, const EntryKey& key);
  static EntryInfo InfoOf(const Entry& entry);

  // Call these before the queue pair joins its engine, and after it has left.
  void AddQueuePair(const QueuePair& queue);
  void RemoveQueuePair(const QueuePair& queue);

  void RouteWanted(size_t engine, uint64_t vector, uint64_t peer);
  void LapsedPeerLost(uint64_t vector, uint64_t peer);

 private:
  struct Departure {
    uint64_t id = 0;
    bool lapsed = false;
  };
  struct PeerChange {
    engine::PeerSpec peer;
    bool removed = false;
  };

  absl::StatusOr<Entry*> InsertOne(Vector& vector, const NewEntry& entry);
  absl::Status Admit(Vector& vector, const MemberChange& member);
  void CutOff(Vector& vector, const Address& replaced);
  void Renew(Vector& vector, Entry& entry, const Entry& paired);
  void Depart(Vector& vector, std::span<const Departure> departures);
  absl::StatusOr<Entry*> Add(Vector& vector, const Entry& paired);
  void Erase(Vector& vector, Entry& entry);
  void Unroute(const Vector& vector, Entry& entry);
  void Publish(Vector& vector);
  void SendChanges(size_t engine, uint64_t vector, std::span<const PeerChange> changes);
  // Unset while the address handle is being made.
  std::optional<engine::PeerRoute> Resolve(const Vector& vector, Entry& entry);
  void OnHandleChanged(const CachedHandle& cached);

  const ObjectTable& objects_;
  engine::EngineGroup& engines_;
  AddressHandleCache cache_;
  std::vector<PeerChange> unpublished_;
  // The queue pairs that an engine can copy to, by port and QPN.
  absl::flat_hash_map<std::pair<const Port*, uint32_t>, const QueuePair*> local_;
};

}  // namespace rdmad::resources
