#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "server/directory/backend.h"

namespace rdmad::directory {

// Puts a bounded queue between subscriptions, which must be quick, and a reader that may be slow.
// A watch that falls too far behind loses its queue, and gets a snapshot when the reader returns.
class QueuedFeed final : public Feed {
 public:
  using Source = std::function<std::unique_ptr<Subscription>(const std::string& group, Watcher)>;

  // A watch may fall behind by this many changes, or by the size of its last snapshot if that is
  // more: starting again then never costs more than the changes that caused it.
  static constexpr size_t kBacklogChanges = 16'384;

  // `on_ready` is called, under the source's lock, when TryNext has something new to give.
  explicit QueuedFeed(Source source, std::function<void()> on_ready = nullptr)
      : source_(std::move(source)), on_ready_(std::move(on_ready)) {}

  void Add(uint64_t watch, const std::string& group) override;
  void Remove(uint64_t watch) override;
  void Cancel() override;
  absl::StatusOr<Event> Next() override;

  // Does not wait. With `merge`, one update may stand for several.
  std::optional<Event> TryNext(bool merge);

 private:
  struct Queue {
    std::deque<std::shared_ptr<const Update>> updates;
    size_t backlog = 0;  // Changes in `updates`, apart from a snapshot's.
    size_t limit = kBacklogChanges;
    // Rises at each overflow, which silences the subscription that was made before it.
    uint64_t generation = 0;
    bool overflowed = false;
    bool ready = false;  // It is in ready_.
  };
  struct Upstream {
    std::string group;
    std::unique_ptr<Subscription> subscription;
  };

  void Subscribe(uint64_t watch, uint64_t generation);
  void Push(uint64_t watch, uint64_t generation, const std::shared_ptr<const Update>& update);
  static std::shared_ptr<const Update> Take(Queue& queue, bool merge);

  const Source source_;
  const std::function<void()> on_ready_;

  std::mutex mutex_;  // Taken inside the source's lock, so never held while calling the source.
  std::condition_variable changed_;
  std::map<uint64_t, Queue> queues_;
  std::deque<uint64_t> ready_;  // Watches take turns, so that a busy group starves no other.
  bool cancelled_ = false;

  std::mutex upstream_mutex_;
  std::map<uint64_t, Upstream> upstreams_;  // Last, so that the calls to Push end first.
};

}  // namespace rdmad::directory
