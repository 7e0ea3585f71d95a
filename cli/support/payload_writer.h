// Writes payloads to standard output, and knows whether they got there.
#pragma once

#include <sys/types.h>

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
  // Calls in a row make one text, which EndBase64 completes.
  absl::Status AddAsBase64(std::string_view bytes);
  absl::Status EndBase64();
  // After success the kernel has everything that was added.
  absl::Status Flush();

  // Call it after Flush.
  void Mark();
  off_t written_since_mark() const { return written_since_mark_; }
  // Removes all that was written since Mark. It can only if the output is a regular file, and
  // nobody else has added to it.
  bool TakeBack();

 private:
  absl::Status WriteWhole(std::string_view bytes);

  std::string buffer_;
  std::string unencoded_;  // Base64 takes three bytes at a time.
  off_t size_at_mark_ = 0;
  off_t written_since_mark_ = 0;
};

}  // namespace rdmad::cli
