#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "server/directory/backend.h"
#include "server/directory/fanout.h"
#include "server/directory/group_view.h"
#include "server/runtime/event.h"

namespace rdmad::directory {

// One daemon's watches: one upstream for each group, on one feed, fanned out to local watchers and
// carried across outages. Safe from any thread. It must outlive its subscriptions.
class Watches {
 public:
  // Called when the feed has broken; returns when it is worth opening another.
  using AwaitBackend = std::function<void(const std::stop_token&)>;

  Watches(Backend& backend, std::chrono::milliseconds lease, uint64_t host,
          AwaitBackend await_backend);

  std::unique_ptr<Subscription> Subscribe(const std::string& group, Watcher watcher,
                                          const Viewer* viewer = nullptr);

 private:
  struct Watch {
    std::string group;
    GroupView view;
    Fanout watchers;
    std::shared_ptr<const Update> refusal;  // Until another feed allows the group.
  };

  void Unsubscribe(uint64_t number, uint64_t watcher);
  void RunFeeds(const std::stop_token& stop);
  void ReadUntilBroken(Feed& feed);
  void Apply(Watch& watch, const std::shared_ptr<const Update>& update);
  void Expire();

  Backend& backend_;
  const std::chrono::milliseconds lease_;
  const uint64_t host_;
  const AwaitBackend await_backend_;

  std::mutex mutex_;  // Held while watchers are called.
  std::condition_variable_any changed_;
  std::map<uint64_t, Watch> watches_;
  std::map<std::string, uint64_t> numbers_;  // By group.
  uint64_t next_number_ = 1;
  Feed* feed_ = nullptr;  // The feed thread's, while it has one.
  runtime::Event expiry_{runtime::SharedLoop(), [this] { Expire(); }};

  std::jthread feed_thread_;
};

}  // namespace rdmad::directory
