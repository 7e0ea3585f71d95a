#include "dataplane/address/pasted_text.h"

#include <charconv>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace rdmad {

std::string Normalize(std::string_view text) {
  return absl::StrReplaceAll(absl::string_view(text.data(), text.size()), {{"\ufeff", ""},
                                                                           {"\u200b", ""},
                                                                           {"\r\n", "\n"},
                                                                           {"\r", "\n"},
                                                                           {"\u00a0", " "},
                                                                           {"\u2018", "'"},
                                                                           {"\u2019", "'"},
                                                                           {"\u201c", "\""},
                                                                           {"\u201d", "\""}});
}

absl::StatusOr<std::vector<std::string>> SplitLines(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError(
        "the file holds NUL bytes, so it is binary or UTF-16; save it as plain UTF-8 text");
  }
  std::vector<std::string> lines = absl::StrSplit(Normalize(text), '\n');
  return lines;
}

std::vector<std::string> SplitFields(const std::string& text) {
  return absl::StrSplit(text, absl::ByAnyChar({kFieldSeparators.data(), kFieldSeparators.size()}),
                        absl::SkipEmpty());
}

std::optional<uint64_t> ParseDigits(std::string_view text, int base) {
  uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, base);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

absl::Status AtLine(size_t line, const absl::Status& status) {
  return {status.code(), absl::StrCat("line ", line, ": ", status.message())};
}

}  // namespace rdmad
