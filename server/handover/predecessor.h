#pragma once

#include <string>

#include "server/config/reloader.h"
#include "server/handover/channel.h"
#include "server/handover/launcher.h"
#include "server/handover/state.h"
#include "server/servers.h"

namespace rdmad::handover {

// The running daemon's side of a hand-over. Until its last step it has given nothing up, and can
// carry on. For the main thread.
class Predecessor {
 public:
  struct Parts {
    std::string node;
    State state;
    server::Servers& servers;
    server::Reloader& reloader;
    rpc::CallGate& gate;
    Launcher& launcher;
    const os::Descriptor& lock;
    int stop_descriptor;
  };

  explicit Predecessor(Parts parts) : parts_(std::move(parts)) {}

  // Serves the successor that waits on that listener. If it takes over, the process ends. An error
  // means that this daemon cannot serve again.
  absl::Status Accept(const os::Descriptor& listener);

 private:
  // These return only if the hand-over has failed.
  absl::Status Greet(Channel& channel);
  absl::Status HandOverObjects(Channel& channel);
  absl::Status HandOverTraffic(Channel& channel);
  absl::Status StopEngines();
  [[noreturn]] void End();

  const Parts parts_;
  pid_t successor_ = 0;
  bool paused_ = false;
};

}  // namespace rdmad::handover
