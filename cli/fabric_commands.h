// What `ping` needs of fabric_commands.cc.
#pragma once

#include <cstdint>
#include <string>

#include "cli/context.h"

namespace rdmad::cli {

// A zero gives the daemon's default.
struct SweepArguments {
  uint32_t paths = 0;
  uint64_t count = 0;
  uint32_t size = 0;
  uint32_t traffic_class = 0;
  double timeout = 0;
};

absl::Status PingPaths(const Context& context, const std::string& node, const std::string& device,
                       const SweepArguments& arguments);

}  // namespace rdmad::cli
