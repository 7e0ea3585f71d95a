#pragma once

#include <sys/resource.h>

#include <initializer_list>

namespace rdmad::os {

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
