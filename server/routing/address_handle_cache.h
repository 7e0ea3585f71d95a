#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/os/spin_wait.h"
#include "server/ports/ports.h"
#include "server/runtime/threads.h"

namespace rdmad::resources {

// An address table's id and a peer id.
using HandleUser = std::pair<uint64_t, uint64_t>;

struct CachedHandle {
  enum class State : uint8_t { kAbsent, kCreating, kReady, kFailed };

  State state = State::kAbsent;
  Route route;  // With its flow label, which lasts through evictions.
  std::shared_ptr<device::AddressHandle> handle;  // kReady.
  absl::Status problem;                           // kFailed.
  os::Clock::time_point retry_at;                 // kFailed.
  std::set<HandleUser> users;
  bool for_link = false;  // The transport's, rather than a client's.

 private:
  friend class AddressHandleCache;

  std::shared_ptr<device::ProtectionDomain> domain_;
  const Port* port_ = nullptr;
  Route requested_;
  size_t pins_ = 0;
  int failures_ = 0;
  bool outdated_ = false;  // kCreating.
  std::vector<std::function<void()>> waiters_;
  std::list<CachedHandle*>::iterator age_;  // kReady.
};

// Shares address handles by (protection domain, route), makes them off the control thread, and
// keeps their number below each device's limit. An entry lasts while it has a user or a pin.
// Control thread only.
class AddressHandleCache {
 public:
  // `changed` is called when an entry has become ready, has failed, or has lost its handle.
  AddressHandleCache(runtime::Threads& threads, std::function<void(const CachedHandle&)> changed)
      : threads_(threads), changed_(std::move(changed)) {}

  // The caller then adds a user or a pin.
  CachedHandle& Find(const std::shared_ptr<device::ProtectionDomain>& domain, const Port& port,
                     const Route& route);

  // Starts to make the handle, unless it is there, on its way, or known to be unreachable.
  void Want(CachedHandle& entry);
  void RemoveUser(CachedHandle& entry, const HandleUser& user);

  // Keeps the handle from eviction, and tries even if it failed a moment ago. `done` is called once
  // the entry is ready or has failed.
  void Pin(CachedHandle& entry, std::function<void()> done);
  void Unpin(CachedHandle& entry);

  // Its users ask again; one that is being made is thrown away, and a failure is forgotten.
  void Drop(CachedHandle& entry);
  void Drop(const Port& port, RouteFilter stale);

  // Waits for creations in progress. Not on the control thread.
  void Drain() { workers_.Drain(); }

  size_t live() const;  // Clients' handles.
  std::map<std::string, uint64_t> counters() const;

 private:
  // Each may block for a second, so a few hundred dead peers must not hold up a live one.
  static constexpr size_t kMaxCreations = 256;

  struct PortHandles {
    std::list<CachedHandle*> ready;  // The one that was last asked for is at the back.
    std::deque<CachedHandle*> queued;
    size_t creating = 0;
  };

  void Enqueue(CachedHandle& entry);
  void StartCreations(const Port& port);
  bool EvictOne(PortHandles& handles);
  void Settle(CachedHandle& entry, absl::StatusOr<std::shared_ptr<device::AddressHandle>> result);
  void DropHandle(CachedHandle& entry);
  void EraseIfUnused(CachedHandle& entry);

  runtime::Threads& threads_;
  std::function<void(const CachedHandle&)> changed_;
  absl::flat_hash_map<std::pair<device::ProtectionDomain*, Route>, std::unique_ptr<CachedHandle>>
      entries_;
  std::map<const Port*, PortHandles> ports_;
  uint64_t created_ = 0;
  uint64_t failed_ = 0;
  uint64_t evicted_ = 0;
  runtime::Executor workers_{"rdmad-route", SIZE_MAX};
};

}  // namespace rdmad::resources
