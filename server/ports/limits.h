#pragma once

#include <chrono>
#include <cstddef>

#include "common/os/spin_wait.h"
#include "server/access/quotas.h"

namespace rdmad::resources {

struct Limits {
  size_t rc_links = 64;  // For each engine on each port.
  os::Clock::duration rc_idle = std::chrono::seconds(60);
  // How long a host with no route or link is tried before its messages fail. It is just under their
  // time-out, so that they fail with the better reason.
  os::Clock::duration unreachable_after = std::chrono::milliseconds(8500);
  // The last so many engines serve only a predecessor's queues, and get no new ones.
  size_t spare_engines = 0;
  access::Quotas quotas = access::DefaultQuotas();
};

}  // namespace rdmad::resources
