#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "server/directory/directory.h"

namespace rdmad::directory {

// The watchers of one group. They share each update, so a watcher costs no copy of a member. Its
// owner provides the lock.
class Fanout {
 public:
  uint64_t Add(Watcher watcher) {
    watchers_.emplace(next_id_, std::move(watcher));
    return next_id_++;
  }
  void Remove(uint64_t id) { watchers_.erase(id); }
  bool empty() const { return watchers_.empty(); }

  // Calls `take` only if the group has changed since the last snapshot, or nobody holds that now.
  void SendSnapshot(uint64_t id, const std::function<Update()>& take) {
    std::shared_ptr<const Update> snapshot = snapshot_.lock();
    if (snapshot == nullptr) snapshot_ = snapshot = std::make_shared<const Update>(take());
    watchers_.at(id)(snapshot);
  }

  void Publish(const std::shared_ptr<const Update>& update) {
    snapshot_.reset();
    for (const auto& [id, watcher] : watchers_) watcher(update);
  }

 private:
  std::map<uint64_t, Watcher> watchers_;
  uint64_t next_id_ = 0;
  std::weak_ptr<const Update> snapshot_;
};

class ScopedSubscription final : public Subscription {
 public:
  explicit ScopedSubscription(std::function<void()> end) : end_(std::move(end)) {}
  ScopedSubscription(const ScopedSubscription&) = delete;
  ScopedSubscription& operator=(const ScopedSubscription&) = delete;
  ~ScopedSubscription() override { end_(); }

 private:
  std::function<void()> end_;
};

}  // namespace rdmad::directory
