#include "cli/support/input.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "dataplane/base/status.h"
#include "dataplane/base/text.h"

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
  return status.st_size;
}

absl::Status Input::ReadMore() {
  buffer_.erase(0, std::exchange(start_, 0));
  std::array<char, kChunkBytes> chunk;
  const ssize_t count = TEMP_FAILURE_RETRY(read(file_.get(), chunk.data(), chunk.size()));
  if (count < 0) return ReadError(name_);
  buffer_.append(chunk.data(), count);
  ended_ = count == 0;
  return absl::OkStatus();
}

std::string_view Input::Take(size_t bytes) {
  return std::string_view(buffer_).substr(std::exchange(start_, start_ + bytes), bytes);
}

absl::StatusOr<std::string_view> Input::ReadAll(size_t limit) {
  while (!ended_ && buffered() <= limit) RDMAD_RETURN_IF_ERROR(ReadMore());
  return Take(buffered());
}

absl::StatusOr<std::string_view> Input::ReadLine(size_t limit) {
  size_t searched = 0;
  while (true) {
    const size_t end = buffer_.find('\n', start_ + searched);
    if (end != std::string::npos) return Take(end + 1 - start_);
    searched = buffered();
    if (ended_ || searched > limit) return Take(searched);
    RDMAD_RETURN_IF_ERROR(ReadMore());
  }
}

}  // namespace rdmad::cli
