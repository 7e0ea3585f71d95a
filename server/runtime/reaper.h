#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "server/runtime/executor.h"

namespace rdmad::runtime {

// Destroys device objects on a thread of its own, since that can block and an engine may hold the
// last reference. It must outlive every pointer that it adopts.
class Reaper {
 public:
  // `needed` is dropped only after `object` has been destroyed.
  template <typename Object, typename... Needed>
  std::shared_ptr<Object> Adopt(std::unique_ptr<Object> object, Needed... needed) {
    return std::shared_ptr<Object>(object.release(), [this, needed...](Object* dead) mutable {
      ++undestroyed_;
      executor_.Post([this, dead, ... kept = std::move(needed)] {
        delete dead;
        --undestroyed_;
      });
    });
  }

  // Returns once all that has been dropped so far is destroyed, with the objects that it needed.
  void Wait() { executor_.Drain(); }
  // The same, but it returns at once, and calls `callback` then.
  void WhenDone(std::function<void()> callback) {
    executor_.Post([this, callback = std::move(callback)] {
      undestroyed_ == 0 ? callback() : WhenDone(callback);
    });
  }

  // Lets go of anything that may be slow to destroy.
  template <typename... Objects>
  void Drop(Objects... objects) {
    executor_.Post([... dropped = std::move(objects)] {});
  }

 private:
  std::atomic<size_t> undestroyed_ = 0;
  Executor executor_{"rdmad-reaper", 1};
};

}  // namespace rdmad::runtime
