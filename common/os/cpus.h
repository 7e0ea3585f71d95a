#pragma once

#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"

namespace rdmad::os {

// Reads a list as the kernel writes it: "0,2-3".
absl::StatusOr<std::vector<int>> ParseCpuList(const std::string& text);

// Those that the calling thread may run on, ascending.
std::vector<int> AllowedCpus();

// Empty if the node is unknown.
std::vector<int> CpusOfNumaNode(int node);

// The error says which CPUs could be used.
absl::Status PinThread(std::thread::native_handle_type thread, int cpu);

}  // namespace rdmad::os
