// What a daemon and its successor tell each other on update.sock; docs/upgrades.md explains it.
#pragma once

#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/bound_sockets.h"
#include "common/os/snapshot.h"
#include "common/os/spin_wait.h"

namespace rdmad::handover {

// A packet starts with one. Those of the first three never change, so that any release can refuse
// any other.
enum class Step : uint32_t {
  kHello = 1,  // From the successor, with its Versions.
  kGiveUp,     // From either, with the reason. The predecessor then carries on.
  kWorking,    // From the successor, often, to show that it has not stopped.
  kFiles,      // Some descriptors of the next snapshot.
  // The rest come in this order.
  kWelcome,   // A snapshot.
  kPrepared,  // The successor has its devices and sockets.
  kObjects,   // A snapshot. From here on the predecessor changes no object.
  kRestored,
  kTraffic,  // A snapshot for each engine. From here on the predecessor moves nothing.
  kReady,
  kGo,  // With the run directory's lock.
};

struct Versions {
  static Versions Ours();
  friend bool operator==(const Versions&, const Versions&) = default;

  uint32_t rings = 0;
  uint32_t wire = 0;
  uint32_t snapshot = 0;
};

struct Welcome {
  void Carry(os::Snapshot& snapshot);

  std::string node;
  size_t engines = 0;
  size_t engines_in_use = 0;  // As in resources::Succession.
  os::BoundSockets sockets;
};

// Several threads may send at once, and one may wait.
class Channel {
 public:
  struct Packet {
    std::string body;
    std::vector<os::Descriptor> files;
  };
  struct Patience {
    os::Clock::duration in_all;
    os::Clock::duration for_silence = in_all;
  };

  // `other` is as in "the successor". A wait ends when `stop` is readable, if that is not negative.
  Channel(os::Descriptor socket, std::string other, int stop = -1)
      : socket_(std::move(socket)), other_(std::move(other)), stop_(stop) {}

  absl::Status Send(Step step, std::span<const std::byte> body = {},
                    std::span<const int> files = {});
  // It sends its descriptors ahead, as they are saved.
  os::Snapshot NewSnapshot();
  absl::Status Send(Step step, const os::Snapshot& snapshot);
  void GiveUp(const absl::Status& reason);

  absl::StatusOr<Packet> Await(Step step, const Patience& patience);
  absl::StatusOr<os::Snapshot> AwaitSnapshot(Step step, const Patience& patience);
  // The other end has closed without giving up, as when it is killed.
  bool vanished() const { return vanished_; }

 private:
  const os::Descriptor socket_;
  const std::string other_;
  const int stop_;
  bool vanished_ = false;
};

}  // namespace rdmad::handover
