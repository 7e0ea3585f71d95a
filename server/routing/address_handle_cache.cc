#include "server/routing/address_handle_cache.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace rdmad::resources {
namespace {

using State = CachedHandle::State;

// An evicted handle lives on until its sends have completed, so leave the device some room.
size_t Limit(const Port& port) {
  return port.info.max_address_handles - port.info.max_address_handles / 8;
}

std::chrono::seconds Backoff(int failures) {
  return std::chrono::seconds(1 << std::min(failures - 1, 4));
}

}  // namespace

CachedHandle& AddressHandleCache::Find(const std::shared_ptr<device::ProtectionDomain>& domain,
                                       const Port& port, const Route& route) {
  threads_.AssertOnControl();
  std::unique_ptr<CachedHandle>& entry = entries_[{domain.get(), route}];
  if (entry == nullptr) {
    entry = std::make_unique<CachedHandle>();
    entry->domain_ = domain;
    entry->port_ = &port;
    entry->requested_ = route;
    entry->route = WithFlowLabel(route);
  }
  return *entry;
}

void AddressHandleCache::Want(CachedHandle& entry) {
  if (entry.state == State::kReady) {
    std::list<CachedHandle*>& ready = ports_[entry.port_].ready;
    ready.splice(ready.end(), ready, entry.age_);
  } else if (entry.state == State::kAbsent ||
             (entry.state == State::kFailed && os::Clock::now() >= entry.retry_at)) {
    Enqueue(entry);
  }
}

void AddressHandleCache::RemoveUser(CachedHandle& entry, const HandleUser& user) {
  entry.users.erase(user);
  EraseIfUnused(entry);
}

void AddressHandleCache::Pin(CachedHandle& entry, std::function<void()> done) {
  ++entry.pins_;
  if (entry.state == State::kReady) return done();
  entry.waiters_.push_back(std::move(done));
  if (entry.state != State::kCreating) Enqueue(entry);
}

void AddressHandleCache::Unpin(CachedHandle& entry) {
  --entry.pins_;
  EraseIfUnused(entry);
}

void AddressHandleCache::Drop(CachedHandle& entry) {
  entry.failures_ = 0;
  entry.outdated_ = entry.state == State::kCreating;
  if (entry.state == State::kReady) return DropHandle(entry);
  if (entry.state != State::kFailed) return;
  entry.state = State::kAbsent;
  changed_(entry);
}

void AddressHandleCache::Drop(const Port& port, RouteFilter stale) {
  for (const auto& [key, entry] : entries_) {
    if (entry->port_ == &port && stale(entry->route)) Drop(*entry);
  }
}

size_t AddressHandleCache::live() const {
  size_t count = 0;
  for (const auto& [port, handles] : ports_) {
    for (const CachedHandle* entry : handles.ready) count += entry->for_link ? 0 : 1;
  }
  return count;
}

std::map<std::string, uint64_t> AddressHandleCache::counters() const {
  return {{"address_handles_created", created_},
          {"address_handles_failed", failed_},
          {"address_handles_evicted", evicted_}};
}

void AddressHandleCache::Enqueue(CachedHandle& entry) {
  entry.state = State::kCreating;
  entry.outdated_ = false;
  ports_[entry.port_].queued.push_back(&entry);
  StartCreations(*entry.port_);
}

void AddressHandleCache::StartCreations(const Port& port) {
  PortHandles& handles = ports_[&port];
  while (!handles.queued.empty() && handles.creating < kMaxCreations) {
    CachedHandle& entry = *handles.queued.front();
    const bool wanted = !entry.users.empty() || entry.pins_ != 0;
    const bool full = wanted && handles.ready.size() + handles.creating >= Limit(port);
    const bool evicted = full && EvictOne(handles);
    if (full && !evicted && handles.creating != 0) return;
    handles.queued.pop_front();
    if (!wanted) {
      entry.state = State::kAbsent;
      EraseIfUnused(entry);
      continue;
    }
    if (full && !evicted) {
      Settle(entry, absl::ResourceExhaustedError(absl::StrCat(
                        "all ", Limit(port), " address handles of ", port.name(),
                        " were made on request, so none can be evicted; delete some")));
      continue;
    }
    ++handles.creating;
    workers_.Post([this, &entry, &port, evicted, domain = entry.domain_, route = entry.route,
                   routes = port.state.gids.routes] {
      if (evicted) {  // The engines let go of that handle first.
        threads_.engines.Flush();
        threads_.reaper.Wait();
      }
      auto made = domain->CreateAddressHandle(route);
      absl::StatusOr<std::shared_ptr<device::AddressHandle>> result;
      if (made.ok()) {
        result = threads_.reaper.Adopt(*std::move(made), domain);
      } else {
        // An adapter reports a missing route as a neighbour that is silent.
        const absl::Status routed = CheckRouted({.routes = routes}, route);
        result = routed.ok() ? made.status() : routed;
      }
      threads_.control.Post([this, &entry, &port, result = std::move(result)]() mutable {
        --ports_[&port].creating;
        Settle(entry, std::move(result));
        StartCreations(port);
      });
    });
  }
}

bool AddressHandleCache::EvictOne(PortHandles& handles) {
  const auto victim = std::find_if(handles.ready.begin(), handles.ready.end(),
                                   [](const CachedHandle* entry) { return entry->pins_ == 0; });
  if (victim == handles.ready.end()) return false;
  ++evicted_;
  DropHandle(**victim);
  return true;
}

void AddressHandleCache::Settle(CachedHandle& entry,
                                absl::StatusOr<std::shared_ptr<device::AddressHandle>> result) {
  if (std::exchange(entry.outdated_, false)) {
    entry.state = State::kAbsent;
    entry.problem = absl::OkStatus();
  } else if (result.ok()) {
    ++created_;
    std::list<CachedHandle*>& ready = ports_[entry.port_].ready;
    entry.state = State::kReady;
    entry.handle = *std::move(result);
    entry.failures_ = 0;
    entry.age_ = ready.insert(ready.end(), &entry);
  } else {
    ++failed_;
    entry.state = State::kFailed;
    entry.problem = result.status();
    entry.retry_at = os::Clock::now() + Backoff(++entry.failures_);
    if (entry.failures_ == 1) spdlog::warn("{}", std::string(entry.problem.message()));
  }
  changed_(entry);
  for (const auto& done : std::exchange(entry.waiters_, {})) done();
  EraseIfUnused(entry);
}

void AddressHandleCache::DropHandle(CachedHandle& entry) {
  ports_[entry.port_].ready.erase(entry.age_);
  entry.state = State::kAbsent;
  entry.handle = nullptr;
  changed_(entry);
}

void AddressHandleCache::EraseIfUnused(CachedHandle& entry) {
  if (!entry.users.empty() || entry.pins_ != 0 || entry.state == State::kCreating) return;
  if (entry.state == State::kReady) ports_[entry.port_].ready.erase(entry.age_);
  entries_.erase(std::pair(entry.domain_.get(), entry.requested_));
}

}  // namespace rdmad::resources
