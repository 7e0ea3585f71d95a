#include "server/directory/queued_feed.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace rdmad::directory {

QueuedFeed::QueuedFeed(Source source, std::atomic<size_t>* open_feeds)
    : source_(std::move(source)), open_feeds_(open_feeds) {
  if (open_feeds_ != nullptr) ++*open_feeds_;
}

QueuedFeed::~QueuedFeed() {
  if (open_feeds_ != nullptr) --*open_feeds_;
}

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

std::chrono::microseconds QueuedFeed::Rest() const {
  const size_t feeds = open_feeds_ != nullptr ? open_feeds_->load() : 0;
  if (feeds <= kCrowd) return {};
  return std::min(kRestForEachFeed * static_cast<int64_t>(feeds), kLongestRest);
}

std::shared_ptr<const Update> QueuedFeed::Take(Queue& queue, bool merge) {
  constexpr size_t kMaxMergedChanges = 1000;
  std::shared_ptr<const Update> update = std::move(queue.updates.front());
  queue.updates.pop_front();
  if (update->snapshot) return update;
  const auto next_fits = [&] {
    return !queue.updates.empty() && !queue.updates.front()->snapshot &&
           update->changes.size() + queue.updates.front()->changes.size() <= kMaxMergedChanges;
  };
  if (merge && next_fits()) {
    const auto merged = std::make_shared<Update>(*update);
    for (update = merged; next_fits(); queue.updates.pop_front()) {
      const Update& next = *queue.updates.front();
      merged->changes.insert(merged->changes.end(), next.changes.begin(), next.changes.end());
      merged->cursor = next.cursor;
    }
  }
  queue.backlog -= update->changes.size();
  return update;
}

absl::StatusOr<Feed::Event> QueuedFeed::NextBefore(std::optional<TimePoint> deadline) {
  const auto has_work = [this] { return cancelled_ || !ready_.empty(); };
  const std::chrono::microseconds rest = Rest();
  std::unique_lock lock(mutex_);
  if (rest.count() != 0 && !has_work()) {
    lock.unlock();
    std::this_thread::sleep_for(rest);  // Not on changed_, which each change would wake.
    lock.lock();
  }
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
      Event event{watch, Take(queue, /*merge=*/rest.count() != 0)};
      queue.ready = !queue.updates.empty();
      if (queue.ready) ready_.push_back(watch);
      return event;
    }
  }
}

}  // namespace rdmad::directory
