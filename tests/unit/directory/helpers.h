#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "server/directory/backend.h"
#include "server/directory/directory.h"
#include "server/directory/embedded/store.h"

namespace rdmad::directory {

inline constexpr std::chrono::seconds kPatience{60};

// For conditions that nothing announces.
template <typename Condition>
[[nodiscard]] bool Eventually(const Condition& condition) {
  const TimePoint deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

inline Member NewMember(const std::string& name, uint64_t incarnation = 1) {
  return {name,
          {.gid = ParseGid("192.0.2.1").value(), .qpn = 17, .incarnation = incarnation},
          "",
          "node"};
}

// In name order.
inline std::vector<Member> NewMembers(size_t count, size_t blob_bytes = 0) {
  std::vector<Member> members(count, NewMember(""));
  for (size_t i = 0; i < count; ++i) {
    members[i].name = "m" + std::to_string(1'000'000 + i);
    members[i].blob.assign(blob_bytes, 'b');
  }
  return members;
}

inline absl::Status JoinOne(Directory& directory, const Member& member) {
  return directory.Join("g", {&member, 1}).at(0);
}

inline void LeaveOne(Directory& directory, const Member& member) {
  directory.Leave("g", {&member, 1});
}

inline bool AllOk(const std::vector<absl::Status>& results) {
  return std::all_of(results.begin(), results.end(), [](const auto& each) { return each.ok(); });
}

// "[a b]" for a snapshot, "+a -b" for a delta, and "none" for null.
inline std::string Describe(const std::shared_ptr<const Update>& update) {
  if (update == nullptr) return "none";
  std::string text;
  for (const Change& change : update->changes) {
    if (!text.empty()) text += " ";
    if (!update->snapshot) text += change.kind == Change::Kind::kJoined ? "+" : "-";
    text += change.member.name;
  }
  return update->snapshot ? "[" + text + "]" : text;
}

// A feed of one group, whose first snapshot has been read.
inline std::unique_ptr<Feed> WatchGroup(Backend& backend, const std::string& group = "g") {
  std::unique_ptr<Feed> feed = backend.OpenFeed();
  feed->Add(1, group);
  EXPECT_TRUE(feed->Next().value().update->snapshot);
  return feed;
}

// What a reader knows of a group, from the updates that it has read.
struct Replica {
  void Apply(const Update& update) {
    if (update.snapshot) {
      names.clear();
      ++snapshots;
    }
    for (const Change& change : update.changes) {
      names.erase(change.member.name);
      if (change.kind == Change::Kind::kJoined) names.insert(change.member.name);
    }
  }

  std::set<std::string> names;
  int snapshots = 0;
};

// A watcher of group "g" that hands out its updates one at a time.
class Recorder {
 public:
  explicit Recorder(Directory& directory)
      : subscription_(directory.Subscribe("g", [this](const auto& update) {
          const std::lock_guard lock(mutex_);
          updates_.push_back(update);
          arrived_.notify_all();
        })) {}

  // Null if none comes.
  std::shared_ptr<const Update> NextUpdate() {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, kPatience, [this] { return read_ < updates_.size(); })) return {};
    return updates_[read_++];
  }
  std::string Next() { return Describe(NextUpdate()); }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<std::shared_ptr<const Update>> updates_;
  size_t read_ = 0;
  std::unique_ptr<Subscription> subscription_;
};

// A store whose leases end only when the test says so.
class ManualStore {
 public:
  Store& operator*() { return store_; }
  Store* operator->() { return &store_; }

  void Advance(std::chrono::milliseconds time) {
    elapsed_ms_ += time.count();
    store_.ExpireLeases();
  }

 private:
  std::atomic<int64_t> elapsed_ms_ = 0;
  Store store_{[this] { return TimePoint(std::chrono::milliseconds(elapsed_ms_)); }};
};

}  // namespace rdmad::directory
