#pragma once

#include <sys/resource.h>

#include <cstdint>
#include <initializer_list>

namespace rdmad::os {

// How many this process can have open, once it has raised its soft limit.
inline uint64_t MostDescriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_max;
}

// Every endpoint takes descriptors, and on a verbs device pinned memory.
inline void RaiseSoftLimits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_MEMLOCK}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
}

}  // namespace rdmad::os
