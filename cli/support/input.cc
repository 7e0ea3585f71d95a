#include "cli/support/input.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::cli {
namespace {

constexpr size_t kChunkBytes = 65536;

absl::Status ReadError(const std::string& name) {
  return absl::InvalidArgumentError(
      absl::StrCat("cannot read ", name, ": ", std::strerror(errno),
                   "; give a readable file, or - for standard input"));
}

}  // namespace

absl::StatusOr<Input> Input::Open(const std::string& path) {
  std::string name = path == "-" ? "standard input" : Quote(path);
  os::Descriptor file(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                  : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return ReadError(name);
  return Input(std::move(file), std::move(name));
}

std::optional<uint64_t> Input::size() const {
  struct stat status {};
  if (fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return std::max<off_t>(status.st_size - lseek(file_.get(), 0, SEEK_CUR), 0);
}

absl::StatusOr<size_t> Input::ReadSome(std::span<char> into) {
  const ssize_t count = TEMP_FAILURE_RETRY(read(file_.get(), into.data(), into.size()));
  if (count < 0) return ReadError(name_);
  ended_ = count == 0;
  return static_cast<size_t>(count);
}

absl::StatusOr<size_t> Input::Fill(std::span<char> into, std::chrono::milliseconds patience) {
  const auto give_up = std::chrono::steady_clock::now() + patience;
  size_t filled = 0;
  while (filled < into.size() && !ended_ && patience.count() > 0) {
    pollfd readable{.fd = file_.get(), .events = POLLIN};
    if (poll(&readable, 1, static_cast<int>(patience.count())) < 1) break;
    RDMAD_ASSIGN_OR_RETURN(const size_t count, ReadSome(into.subspan(filled)));
    filled += count;
    patience =
        std::chrono::ceil<std::chrono::milliseconds>(give_up - std::chrono::steady_clock::now());
  }
  return filled;
}

absl::Status Input::ReadMore() {
  buffer_.erase(0, std::exchange(start_, 0));
  std::array<char, kChunkBytes> chunk;
  RDMAD_ASSIGN_OR_RETURN(const size_t count, ReadSome(chunk));
  buffer_.append(chunk.data(), count);
  return absl::OkStatus();
}

std::string_view Input::Take(size_t bytes) {
  searched_ = 0;
  return std::string_view(buffer_).substr(std::exchange(start_, start_ + bytes), bytes);
}

absl::StatusOr<std::string_view> Input::ReadAll(size_t limit) {
  while (!ended_ && buffered() <= limit) RDMAD_RETURN_IF_ERROR(ReadMore());
  return Take(buffered());
}

bool Input::HasLine(size_t limit) {
  searched_ = std::min(buffer_.find('\n', start_ + searched_), buffer_.size()) - start_;
  return searched_ < buffered() || ended_ || searched_ > limit;
}

absl::StatusOr<std::string_view> Input::ReadLine(size_t limit) {
  while (!HasLine(limit)) RDMAD_RETURN_IF_ERROR(ReadMore());
  return Take(std::min(searched_ + 1, buffered()));
}

absl::StatusOr<bool> Input::AwaitLine(size_t limit, std::chrono::milliseconds patience) {
  while (!HasLine(limit)) {
    pollfd readable{.fd = file_.get(), .events = POLLIN};
    if (poll(&readable, 1, static_cast<int>(patience.count())) < 1) return false;
    RDMAD_RETURN_IF_ERROR(ReadMore());
  }
  return true;
}

}  // namespace rdmad::cli
