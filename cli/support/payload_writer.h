// Writes payloads to standard output, and knows whether they got there.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace rdmad::cli {

// Small payloads are gathered, and large ones are not copied. Unlike Write, it tells of a reader
// that has gone: by CANCELLED.
class PayloadWriter {
 public:
  // Call it before anything is opened, which could otherwise take a closed descriptor's number.
  static absl::Status CheckOutput();

  absl::Status Add(std::string_view bytes);
  absl::Status AddAsBase64(std::string_view bytes);
  // After success the kernel has everything that was added.
  absl::Status Flush();

 private:
  std::string buffer_;
};

}  // namespace rdmad::cli
