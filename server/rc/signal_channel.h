#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "dataplane/transport/types.h"
#include "server/directory/directory.h"
#include "server/rc/rc_signal.h"
#include "server/runtime/executor.h"

namespace rdmad::resources {

// Carries RC set-up messages through the directory's relay, for ports that have no UD. They may be
// lost. They need no proof, since only daemons can use the relay. Control thread only, but for
// Drain.
class SignalChannel {
 public:
  // Without one nothing is carried. The old one is in use until Drain has returned.
  void SetRelay(directory::Relay* relay) { relay_ = relay; }
  void Drain() { senders_.Drain(); }

  // Until the result is dropped. `listener` runs on any thread, and gets nothing for a bad signal.
  std::shared_ptr<void> Listen(const Address& own,
                               std::function<void(const std::optional<RcSignal>&)> listener);
  void Send(const transport::Host& to, const RcSignal& signal);

 private:
  directory::Relay* relay_ = nullptr;
  std::atomic<size_t> unsent_ = 0;
  runtime::Executor senders_{"rdmad-signal", 4};
};

}  // namespace rdmad::resources
