#pragma once

#include <memory>
#include <thread>

#include "server/config/options.h"
#include "server/handover/channel.h"
#include "server/handover/state.h"

namespace rdmad::handover {

// The new daemon's side of a hand-over. Until its last step it changes nothing that a client, a
// peer or the directory can see. For the main thread.
class Successor {
 public:
  // Null if no daemon runs there. It has then taken the run directory's lock.
  static absl::StatusOr<std::unique_ptr<Successor>> Greet(const server::Options& options,
                                                          os::Descriptor& own_lock);

  // A queue cannot move to another engine, so there must be at least so many.
  size_t engines_in_use() const { return welcome_.engines_in_use; }
  // Call it before they have a port.
  static void HoldEngines(engine::EngineGroup& engines);

  // It returns once the engines serve, and gives the lock. On failure it calls GiveUp.
  os::Descriptor TakeOver(const State& state, declared::State& declared);
  // Then the service manager knows of us.
  void AwaitPredecessorsEnd();
  // Ends the process, with no destructor. If the predecessor has died, it starts afresh instead.
  [[noreturn]] void GiveUp(const absl::Status& reason);

 private:
  Successor(const server::Options& options, os::Descriptor socket);

  absl::Status AwaitWelcome();
  absl::Status Load(const State& state, declared::State& declared);
  absl::StatusOr<os::Descriptor> AwaitGo();

  const server::Options& options_;
  Channel channel_;
  Welcome welcome_;
  std::vector<os::Snapshot> traffic_;  // Unmapping them can wait until traffic moves.
  std::jthread heartbeat_;
};

}  // namespace rdmad::handover
