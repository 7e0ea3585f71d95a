#include "common/address/pasted_text.h"

#include <algorithm>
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

std::string WithoutColours(std::string_view text) {
  constexpr std::string_view kStart = "\x1b[";
  std::string plain;
  for (size_t start = 0; (start = text.find(kStart)) != std::string_view::npos;) {
    plain += text.substr(0, start);
    const size_t last = text.find_first_not_of("0123456789;:?", start + kStart.size());
    text.remove_prefix(std::min(last, text.size() - 1) + 1);
  }
  return plain += text;
}

bool IsPrompt(std::string_view line) {
  constexpr size_t kNowhere = std::string_view::npos;
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  if (line.starts_with("PS ")) return line.find('>') < line.find_first_of("=#");
  // A Python environment puts its name first.
  if (const size_t end = line.find(") "); line.starts_with('(') && end != kNowhere) {
    line.remove_prefix(end + 2);
  }
  const size_t bracket = line.starts_with('[') ? line.find(']') : 0;
  const std::string_view word = line.substr(0, line.find_first_of(" \t\n", bracket));
  if (word.empty() || word.find_first_of("=,;|\"'") != kNowhere) return false;
  const size_t sign = word.find_first_of("$#");
  return sign == word.size() - 1 && (word[sign] == '$' || word.find('@') != kNowhere);
}

absl::StatusOr<std::vector<std::string>> SplitLines(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError(
        "the file holds NUL bytes, so it is binary or UTF-16; save it as plain UTF-8 text");
  }
  std::vector<std::string> lines = absl::StrSplit(Normalize(WithoutColours(text)), '\n');
  for (std::string& line : lines) {
    if (IsPrompt(line)) line.clear();
  }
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
