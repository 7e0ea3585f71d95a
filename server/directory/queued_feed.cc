#include "server/directory/queued_feed.h"

#include <algorithm>
#include <utility>

namespace rdmad::directory {

namespace {

// A relayed message counts as a change for each KiB, as a member with its blob does.
size_t WeightOf(const Update& update) {
  return update.message ? 1 + update.message->payload.size() / kMaxBlobBytes
                        : update.changes.size();
}

}  // namespace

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

absl::StatusOr<Feed::Event> QueuedFeed::Next() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return cancelled_ || !ready_.empty(); });
    if (cancelled_) return absl::CancelledError("the feed was cancelled");
    lock.unlock();
    if (std::optional<Event> event = TryNext(/*merge=*/false)) return *std::move(event);
  }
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
    queue.backlog += WeightOf(*update);
    queue.updates.push_back(update);
  } else {
    queue = Queue{.generation = generation + 1, .overflowed = true, .ready = queue.ready};
  }
  if (std::exchange(queue.ready, true)) return;
  ready_.push_back(watch);
  changed_.notify_one();
  if (ready_.size() == 1 && on_ready_) on_ready_();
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
  if (merge && !update->message && next_fits()) {
    const auto merged = std::make_shared<Update>(*update);
    for (update = merged; next_fits(); queue.updates.pop_front()) {
      const Update& next = *queue.updates.front();
      merged->changes.insert(merged->changes.end(), next.changes.begin(), next.changes.end());
      merged->cursor = next.cursor;
    }
  }
  queue.backlog -= WeightOf(*update);
  return update;
}

std::optional<Feed::Event> QueuedFeed::TryNext(bool merge) {
  std::unique_lock lock(mutex_);
  while (!ready_.empty()) {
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
      Event event{watch, Take(queue, merge)};
      queue.ready = !queue.updates.empty();
      if (queue.ready) ready_.push_back(watch);
      return event;
    }
  }
  return std::nullopt;
}

}  // namespace rdmad::directory
