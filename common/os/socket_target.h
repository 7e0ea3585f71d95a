#pragma once

#include <fcntl.h>

#include <filesystem>
#include <string>

#include "absl/strings/str_format.h"
#include "common/os/descriptor.h"

namespace rdmad::os {

// A Unix socket's path as a target for gRPC. Keep it for as long as the channel.
class SocketTarget {
 public:
  SocketTarget() = default;
  explicit SocketTarget(std::filesystem::path path) {
    // gRPC splits a target at each comma, however it is escaped.
    if (path.native().find(',') != std::string::npos) {
      folder_ = Descriptor(open(path.parent_path().c_str(), O_PATH | O_CLOEXEC));
      path = absl::StrFormat("/proc/self/fd/%d/%s", folder_.get(), path.filename().native());
    }
    for (const char c : path.native())
      absl::StrAppendFormat(&uri_, "%%%02x", static_cast<uint8_t>(c));
  }

  const std::string& uri() const { return uri_; }

 private:
  Descriptor folder_;
  std::string uri_ = "unix:";
};

}  // namespace rdmad::os
