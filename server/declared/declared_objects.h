#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "server/declared/transition.h"

namespace rdmad::declared {

// Lines for people to read.
struct Outcome {
  std::vector<std::string> changes;
  std::vector<std::string> waiting;
};

// The objects that the config file declares. Those that cannot be made yet, it keeps trying on a
// thread of its own. Safe from any thread.
class DeclaredObjects {
 public:
  DeclaredObjects(resources::Resources& resources, endpoints::Endpoints& endpoints);

  // A failure changes nothing.
  absl::StatusOr<Outcome> Apply(config::Declarations declared);

  // All the operator's objects as TOML, with the declared ones that are still waiting.
  absl::StatusOr<std::string> Export();

  // Nothing changes while the lock is held, and the state may be used.
  std::pair<std::unique_lock<std::mutex>, State&> Hold() {
    return {std::unique_lock(mutex_), state_};
  }

 private:
  void KeepTrying(const std::stop_token& stop);
  void Retry(const config::ObjectId& id);

  resources::Resources& resources_;
  const Maker maker_;
  std::mutex mutex_;
  std::condition_variable_any applied_;
  State state_;
  std::jthread retrier_;
};

}  // namespace rdmad::declared
