#include "common/config/text_file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/address/pasted_text.h"
#include "common/base/text.h"

namespace rdmad::config {
namespace {

// The position after the TOML string that opens at `start`.
size_t SkipString(std::string_view text, size_t start) {
  const char quote = text[start];
  const bool multiline = text.substr(start, 3) == std::string(3, quote);
  const std::string delimiter(multiline ? 3 : 1, quote);
  size_t at = start + delimiter.size();
  while (at < text.size() && !text.substr(at).starts_with(delimiter)) {
    if (!multiline && text[at] == '\n') return at;
    at += quote == '"' && text[at] == '\\' ? 2 : 1;
  }
  return multiline ? text.find_first_not_of(quote, at) : at + 1;
}

// Where the nesting first goes past the limit, or npos. toml++ recurses for each part of a dotted
// key, with no limit of its own.
size_t FindDeepNesting(std::string_view text) {
  int brackets = 0;
  int parts = 1;
  for (size_t at = 0; at < text.size();) {
    const char c = text[at];
    if (c == '[' || c == '{') ++brackets;
    if (c == ']' || c == '}') --brackets;
    if (c == '.') ++parts;
    if (c == '=' || c == ',' || c == '\n') parts = 1;
    if (brackets > kMaxNesting || parts > kMaxNesting) return at;
    if (c == '"' || c == '\'') {
      at = SkipString(text, at);
    } else {
      at = c == '#' ? text.find('\n', at) : at + 1;
    }
  }
  return std::string_view::npos;
}

// Strings stay as they are, and every line keeps its number.
std::string WithoutPasteMarks(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size();) {
    const bool starts_line = at == 0 || text[at - 1] == '\n';
    if (starts_line || text[at] == '#') {
      const size_t end = std::min(text.find('\n', at), text.size());
      const std::string line = Normalize(text.substr(at, end - at));
      if (text[at] == '#' || IsPrompt(line) || line.starts_with("```")) {
        if (end < text.size()) plain += '\n';
        at = end + 1;
        continue;
      }
    }
    const bool quoted = text[at] == '"' || text[at] == '\'';
    size_t end =
        std::min(quoted ? SkipString(text, at) : text.find_first_of("\"'#\n", at), text.size());
    if (!quoted && end < text.size() && text[end] == '\n') ++end;
    const std::string_view piece = text.substr(at, end - at);
    plain += quoted ? std::string(piece) : Normalize(piece);
    at = end;
  }
  return plain;
}

}  // namespace

std::string Place(const std::string& path, size_t line) {
  return absl::StrCat("config ", Quote(path), ", line ", line);
}

absl::StatusOr<std::string> ReadText(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 65536> chunk;
  while (file.good() && text.size() <= kMaxFileBytes) {
    text.append(chunk.data(), file.read(chunk.data(), chunk.size()).gcount());
  }
  if (!file.is_open() || file.bad()) {
    return absl::NotFoundError(absl::StrCat("cannot read config ", Quote(path), ": ",
                                            std::strerror(errno),
                                            "; give --config a TOML file that this user can read"));
  }
  if (text.size() > kMaxFileBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "config ", Quote(path), " is larger than ", kMaxFileBytes >> 20,
        " MiB; check that it is the right file, or put large sets of peers in groups"));
  }
  if (text.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError("config " + Quote(path) +
                                      " has zero bytes in it, as UTF-16 does; save it as UTF-8");
  }
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  text = WithoutPasteMarks(WithoutColours(text));
  if (const size_t at = FindDeepNesting(text); at != std::string_view::npos) {
    return absl::InvalidArgumentError(absl::StrCat(
        Place(path, 1 + std::count(text.begin(), text.begin() + at, '\n')), ": nested more than ",
        kMaxNesting, " deep; close the brackets, or shorten the dotted key"));
  }
  return text;
}

}  // namespace rdmad::config
