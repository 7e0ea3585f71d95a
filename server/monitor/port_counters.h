#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace rdmad::monitor {

// What the kernel counts for a verbs port, whoever uses it. By file name.
struct PortCounters {
  std::map<std::string, uint64_t> standard;
  std::map<std::string, uint64_t> driver;
};

// `port` is like /sys/class/infiniband/mlx5_0/ports/1. A counter that cannot be read is left out.
PortCounters ReadPortCounters(const std::filesystem::path& port);

}  // namespace rdmad::monitor
