#pragma once

#include <atomic>
#include <chrono>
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

  // If every change woke every reader, N daemons that start together would cost N * N wake-ups and
  // messages. So among more feeds than this, each rests between bursts and merges what came then.
  static constexpr size_t kCrowd = 16;
  static constexpr std::chrono::microseconds kRestForEachFeed{200};
  static constexpr std::chrono::microseconds kLongestRest = std::chrono::milliseconds(500);

  // `open_feeds`, if given, counts the feeds of one source, and must outlive them.
  explicit QueuedFeed(Source source, std::atomic<size_t>* open_feeds = nullptr);
  ~QueuedFeed() override;

  void Add(uint64_t watch, const std::string& group) override;
  void Remove(uint64_t watch) override;
  void Cancel() override;
  absl::StatusOr<Event> Next() override;

  // As Next, or DEADLINE_EXCEEDED, after which the feed is still good.
  absl::StatusOr<Event> NextWithin(std::chrono::milliseconds timeout);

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
  absl::StatusOr<Event> NextBefore(std::optional<TimePoint> deadline);
  std::chrono::microseconds Rest() const;
  static std::shared_ptr<const Update> Take(Queue& queue, bool merge);

  const Source source_;
  std::atomic<size_t>* const open_feeds_;

  std::mutex mutex_;  // Taken inside the source's lock, so never held while calling the source.
  std::condition_variable changed_;
  std::map<uint64_t, Queue> queues_;
  std::deque<uint64_t> ready_;  // Watches take turns, so that a busy group starves no other.
  bool cancelled_ = false;

  std::mutex upstream_mutex_;
  std::map<uint64_t, Upstream> upstreams_;  // Last, so that the calls to Push end first.
};

}  // namespace rdmad::directory
