#pragma once

#include "absl/cleanup/cleanup.h"
#include "dataplane/engine/engine.h"
#include "server/runtime/event_loop.h"
#include "server/runtime/executor.h"
#include "server/runtime/reaper.h"

namespace rdmad::runtime {

// The threads behind the daemon's ports and objects.
//
// The control thread owns all their tables, and waits for nobody: it posts commands to the engines,
// and leaves slow device calls to others. So a create checks its request there, makes the device
// calls on the caller's thread, and then checks again and commits. A failure leaves nothing behind,
// and one slow call delays no other.
struct Threads {
  // Runs `task` on the control thread, and waits until the engines know of what it has done.
  template <typename Task>
  auto Call(Task&& task) {
    if (control.IsCurrent()) return task();  // Only while a successor loads its objects.
    const absl::Cleanup flush = [this] { engines.Flush(); };
    return control.Call(std::forward<Task>(task));
  }

  void AssertOnControl() const { assert(control.IsCurrent()); }

  EventLoop control{"rdmad-control"};
  Reaper reaper;
  engine::EngineGroup engines;
  Executor workers{"rdmad-worker", 16};
};

}  // namespace rdmad::runtime
