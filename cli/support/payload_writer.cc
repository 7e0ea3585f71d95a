#include "cli/support/payload_writer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/strings/escaping.h"
#include "cli/support/output.h"
#include "common/base/status.h"

namespace rdmad::cli {
namespace {

constexpr size_t kGatherBytes = 65536;
constexpr size_t kBase64StepBytes = 3 * 16384;

absl::Status PayloadWriteError() {
  if (errno == EPIPE) return absl::CancelledError("the reader of standard output has gone");
  return OutputError();
}

// -1 unless it is a regular file.
off_t OutputFileSize() {
  struct stat status {};
  return fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
}

}  // namespace

absl::Status PayloadWriter::WriteWhole(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(STDOUT_FILENO, bytes.data(), bytes.size()));
    if (count < 0) return PayloadWriteError();
    bytes.remove_prefix(count);
    written_since_mark_ += count;
  }
  return absl::OkStatus();
}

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
    unencoded_ += bytes.substr(at, kBase64StepBytes);
    const size_t whole = unencoded_.size() / 3 * 3;
    RDMAD_RETURN_IF_ERROR(Add(absl::Base64Escape({unencoded_.data(), whole})));
    unencoded_.erase(0, whole);
  }
  return absl::OkStatus();
}

absl::Status PayloadWriter::EndBase64() {
  return Add(absl::Base64Escape(std::exchange(unencoded_, {})));
}

void PayloadWriter::Mark() {
  size_at_mark_ = OutputFileSize();
  written_since_mark_ = 0;
}

bool PayloadWriter::TakeBack() {
  return size_at_mark_ >= 0 && OutputFileSize() == size_at_mark_ + written_since_mark_ &&
         ftruncate(STDOUT_FILENO, size_at_mark_) == 0 &&
         lseek(STDOUT_FILENO, size_at_mark_, SEEK_SET) >= 0;
}

absl::Status PayloadWriter::Flush() {
  absl::Status status = WriteWhole(buffer_);
  buffer_.clear();
  return status;
}

}  // namespace rdmad::cli
