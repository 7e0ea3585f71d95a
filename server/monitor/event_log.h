#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace rdmad::monitor {

enum class EventKind : uint8_t {
  kPort,
  kGid,
  kMtu,
  kPeer,
  kNode,
  kDirectory,
  kCertificate,
  kReload,
};

inline constexpr std::array kEventKindNames = {"port", "gid",       "mtu",         "peer",
                                               "node", "directory", "certificate", "reload"};

// As in rdmad.v1.DaemonEvent.
struct Event {
  EventKind kind = EventKind::kPort;
  std::string subject;
  std::string change;
  std::string detail;
  std::string group;  // If set, only those who may watch it see the event.
  std::string owner;  // Of a peer's vector. Unless a rule shares the group, others do not see it.

  // The log sets these.
  absl::Time time;
  uint64_t sequence = 0;
};

// The latest events of each kind, so that a flood of one pushes out no other. Safe from any thread.
class EventLog {
 public:
  static constexpr size_t kKeptPerKind = 256;

  // How many of each kind there have been, or a reader has been through.
  using Counts = std::array<uint64_t, kEventKindNames.size()>;

  struct Batch {
    std::vector<Event> events;  // Oldest first.
    uint64_t missed = 0;
  };

  void Add(Event event);

  // Gives what came after `cursor`, and moves that on.
  Batch Read(Counts& cursor) const;
  // Until the result is dropped. `callback` must be quick, and must not call the log.
  std::shared_ptr<void> OnAdd(std::function<void()> callback);
  Counts counts() const;

 private:
  mutable std::mutex mutex_;
  std::list<std::function<void()>> listeners_;
  std::array<std::deque<Event>, kEventKindNames.size()> kept_;
  Counts counts_{};
  uint64_t sequence_ = 0;
};

}  // namespace rdmad::monitor
