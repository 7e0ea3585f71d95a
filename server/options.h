#pragma once

#include <chrono>
#include <string>
#include <variant>
#include <vector>

#include "dataplane/os/spin_wait.h"

namespace rdmad::server {

struct Options {
  std::string node;
  std::string run_directory;
  std::vector<std::string> devices;  // Empty: every RDMA port, or else the soft device on loopback.
  std::vector<int> cpus;             // Empty: one, near the first device.
  std::string directory;             // Empty: this daemon holds it.
  std::chrono::milliseconds lease{};
  os::Clock::duration spin{};
};

// Gives the exit status instead, having printed help, the version or a usage error.
std::variant<Options, int> ParseOptions(int argc, char** argv);

}  // namespace rdmad::server
