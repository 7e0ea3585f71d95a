#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "server/runtime/executor.h"

namespace rdmad::runtime {

// An Executor of which one client can occupy only an eighth. Its further tasks wait their turn.
class FairExecutor {
 public:
  FairExecutor(const char* thread_name, size_t max_threads)
      : share_(max_threads / 8), executor_(thread_name, max_threads) {}

  // `owner` is empty for an admin or the daemon, which have no limit.
  void Post(const std::string& owner, std::function<void()> task) {
    if (owner.empty()) return executor_.Post(std::move(task));
    const std::lock_guard lock(mutex_);
    Backlog& backlog = backlogs_[owner];
    backlog.tasks.push_back(std::move(task));
    if (backlog.runners == share_) return;
    ++backlog.runners;
    executor_.Post([this, owner] {
      while (const std::function<void()> next = TakeNext(owner)) next();
    });
  }

 private:
  struct Backlog {
    std::deque<std::function<void()>> tasks;
    size_t runners = 0;
  };

  // Null ends that runner.
  std::function<void()> TakeNext(const std::string& owner) {
    const std::lock_guard lock(mutex_);
    Backlog& backlog = backlogs_.at(owner);
    if (backlog.tasks.empty()) {
      if (--backlog.runners == 0) backlogs_.erase(owner);
      return nullptr;
    }
    std::function<void()> task = std::move(backlog.tasks.front());
    backlog.tasks.pop_front();
    return task;
  }

  const size_t share_;
  std::mutex mutex_;
  std::map<std::string, Backlog> backlogs_;
  Executor executor_;
};

}  // namespace rdmad::runtime
