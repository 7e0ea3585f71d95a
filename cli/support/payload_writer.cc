#include "cli/support/payload_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/escaping.h"
#include "cli/support/output.h"
#include "common/base/status.h"

namespace rdmad::cli {
namespace {

constexpr size_t kGatherBytes = 65536;
constexpr size_t kBase64StepBytes = 3 * 16384;  // A multiple of 3 needs no padding.

absl::Status PayloadWriteError() {
  if (errno == EPIPE) return absl::CancelledError("the reader of standard output has gone");
  return OutputError();
}

absl::Status WriteWhole(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(STDOUT_FILENO, bytes.data(), bytes.size()));
    if (count < 0) return PayloadWriteError();
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PayloadWriter::CheckOutput() {
  return fcntl(STDOUT_FILENO, F_GETFD) < 0 ? PayloadWriteError() : absl::OkStatus();
}

absl::Status PayloadWriter::Add(std::string_view bytes) {
  if (buffer_.size() + bytes.size() > kGatherBytes) RDMAD_RETURN_IF_ERROR(Flush());
  if (bytes.size() > kGatherBytes) return WriteWhole(bytes);
  buffer_ += bytes;
  return absl::OkStatus();
}

absl::Status PayloadWriter::AddAsBase64(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size(); at += kBase64StepBytes) {
    const std::string_view step = bytes.substr(at, kBase64StepBytes);
    RDMAD_RETURN_IF_ERROR(Add(absl::Base64Escape({step.data(), step.size()})));
  }
  return absl::OkStatus();
}

absl::Status PayloadWriter::Flush() {
  absl::Status status = WriteWhole(buffer_);
  buffer_.clear();
  return status;
}

}  // namespace rdmad::cli
