#pragma once

#include <cerrno>
#include <string>

#include "absl/status/status.h"

namespace rdmad::os {

// The status for errno, with a remedy where one is known whatever the call.
inline absl::Status LastError(const std::string& what) {
  if (errno == EMFILE) {
    return absl::ResourceExhaustedError(
        what + ": too many open files; raise the process's limit (ulimit -n, or LimitNOFILE=)");
  }
  return absl::ErrnoToStatus(errno, what);
}

}  // namespace rdmad::os
