// Reads a file or standard input, and never more than a limit into memory.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/os/descriptor.h"

namespace rdmad::cli {

class Input {
 public:
  // "-" is standard input.
  static absl::StatusOr<Input> Open(const std::string& path);

  // For messages.
  const std::string& name() const { return name_; }
  int descriptor() const { return file_.get(); }
  // What has not been read yet. Known only for a regular file.
  std::optional<uint64_t> size() const;

  // Each view lasts until the next read. One that is longer than `limit` may be incomplete.
  absl::StatusOr<std::string_view> ReadAll(size_t limit);
  // With its line end, if it has one. Empty at the end of the input.
  absl::StatusOr<std::string_view> ReadLine(size_t limit);

  // Whether ReadLine would now return at once. It gives up when no input comes for `patience`.
  absl::StatusOr<bool> AwaitLine(size_t limit, std::chrono::milliseconds patience);

  // One read that passes by the buffer, so do not mix it with the others. 0 at the end.
  absl::StatusOr<size_t> ReadSome(std::span<char> into);
  // As ReadSome, until `into` is full, the input has ended, or `patience` has passed.
  absl::StatusOr<size_t> Fill(std::span<char> into, std::chrono::milliseconds patience);
  bool ended() const { return ended_; }

 private:
  Input(os::Descriptor file, std::string name) : file_(std::move(file)), name_(std::move(name)) {}

  absl::Status ReadMore();
  bool HasLine(size_t limit);
  std::string_view Take(size_t bytes);
  size_t buffered() const { return buffer_.size() - start_; }

  os::Descriptor file_;
  std::string name_;
  std::string buffer_;
  size_t start_ = 0;     // What comes before has been returned.
  size_t searched_ = 0;  // So many bytes from start_ have no line end.
  bool ended_ = false;
};

// Reads a whole file and gives its text to `parse`, whose errors gain the file's name.
template <typename Parse>
auto ParseFile(const std::string& path, size_t limit_mib, Parse parse) -> decltype(parse("")) {
  absl::StatusOr<Input> input = Input::Open(path);
  if (!input.ok()) return input.status();
  const absl::StatusOr<std::string_view> text = input->ReadAll(limit_mib << 20);
  if (!text.ok()) return text.status();
  if (text->size() > limit_mib << 20) {
    return absl::InvalidArgumentError(input->name() + " is larger than " +
                                      std::to_string(limit_mib) +
                                      " MiB; check that it is the right file, or split it");
  }
  auto result = parse(*text);
  if (result.ok()) return result;
  return absl::Status(result.status().code(),
                      input->name() + ": " + std::string(result.status().message()));
}

}  // namespace rdmad::cli
