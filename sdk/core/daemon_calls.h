#pragma once

#include <functional>

#include "sdk/core/deadline.h"
#include "sdk/core/session.h"

namespace rdmad::core {

// How a part of a backend reaches the daemon and the clock. The callbacks run under the endpoint's
// lock, while the backend lives.
struct DaemonCalls {
  std::function<void(rings::AttachKind, uint64_t handle, uint64_t argument, Session::Callback)> ask;
  std::function<void(Clock::duration, std::function<void()>)> schedule;
};

}  // namespace rdmad::core
