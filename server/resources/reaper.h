#pragma once

#include <memory>
#include <utility>

#include "server/resources/executor.h"

namespace rdmad::resources {

// Destroys device objects on a thread of its own, since that can block and an engine may hold the
// last reference. It must outlive every pointer that it adopts.
class Reaper {
 public:
  // `needed` is dropped only after `object` has been destroyed.
  template <typename Object, typename... Needed>
  std::shared_ptr<Object> Adopt(std::unique_ptr<Object> object, Needed... needed) {
    return std::shared_ptr<Object>(object.release(), [this, needed...](Object* dead) mutable {
      executor_.Post([dead, ... kept = std::move(needed)] { delete dead; });
    });
  }

  // Returns once all that has been dropped so far is destroyed, with the objects that it needed.
  void Wait() { executor_.Drain(); }

 private:
  Executor executor_{"rdmad-reaper", 1};
};

}  // namespace rdmad::resources
