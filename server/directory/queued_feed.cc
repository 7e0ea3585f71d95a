#include "server/directory/queued_feed.h"

#include <algorithm>
#include <utility>

namespace rdmad::directory {

void QueuedFeed::Add(uint64_t watch, const std::string& group) {
  {
    const std::lock_guard lock(mutex_);
    if (!queues_.try_emplace(watch).second) return;
  }
  {
    const std::lock_guard lock(upstream_mutex_);
    upstreams_[watch].group = group;
  }
  Subscribe(watch, 0);
}

void QueuedFeed::Remove(uint64_t watch) {
  {
    const std::lock_guard lock(upstream_mutex_);
    upstreams_.erase(watch);
  }
  const std::lock_guard lock(mutex_);
  queues_.erase(watch);
}

void QueuedFeed::Cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  changed_.notify_all();
}

absl::StatusOr<Feed::Event> QueuedFeed::Next() { return NextBefore(std::nullopt); }

absl::StatusOr<Feed::Event> QueuedFeed::NextWithin(std::chrono::milliseconds timeout) {
  return NextBefore(std::chrono::steady_clock::now() + timeout);
}

void QueuedFeed::Subscribe(uint64_t watch, uint64_t generation) {
  const std::lock_guard lock(upstream_mutex_);
  const auto upstream = upstreams_.find(watch);
  if (upstream == upstreams_.end()) return;
  // The old subscription ends after the new one starts, so the source keeps its copy of the group.
  upstream->second.subscription =
      source_(upstream->second.group,
              [this, watch, generation](const auto& update) { Push(watch, generation, update); });
}

void QueuedFeed::Push(uint64_t watch, uint64_t generation,
                      const std::shared_ptr<const Update>& update) {
  const std::lock_guard lock(mutex_);
  Queue& queue = queues_.at(watch);
  if (queue.generation != generation) return;
  if (update->snapshot) {
    queue.limit = std::max(kBacklogChanges, update->changes.size());
    queue.updates.push_back(update);
  } else if (queue.backlog < queue.limit) {
    queue.backlog += update->changes.size();
    queue.updates.push_back(update);
  } else {
    queue = Queue{.generation = generation + 1, .overflowed = true, .ready = queue.ready};
  }
  if (!std::exchange(queue.ready, true)) ready_.push_back(watch);
  changed_.notify_one();
}

absl::StatusOr<Feed::Event> QueuedFeed::NextBefore(std::optional<TimePoint> deadline) {
  const auto has_work = [this] { return cancelled_ || !ready_.empty(); };
  std::unique_lock lock(mutex_);
  while (true) {
    if (!deadline) {
      changed_.wait(lock, has_work);
    } else if (!changed_.wait_until(lock, *deadline, has_work)) {
      return absl::DeadlineExceededError("");
    }
    if (cancelled_) return absl::CancelledError("the feed was cancelled");

    const uint64_t watch = ready_.front();
    ready_.pop_front();
    const auto found = queues_.find(watch);
    if (found == queues_.end()) continue;
    Queue& queue = found->second;
    queue.ready = false;
    if (std::exchange(queue.overflowed, false)) {
      const uint64_t generation = queue.generation;
      lock.unlock();
      Subscribe(watch, generation);
      lock.lock();
    } else if (!queue.updates.empty()) {
      Event event{watch, std::move(queue.updates.front())};
      queue.updates.pop_front();
      if (!event.update->snapshot) queue.backlog -= event.update->changes.size();
      queue.ready = !queue.updates.empty();
      if (queue.ready) ready_.push_back(watch);
      return event;
    }
  }
}

}  // namespace rdmad::directory
