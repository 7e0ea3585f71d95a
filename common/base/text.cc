#include "common/base/text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace rdmad {

std::string Quote(std::string_view text) {
  constexpr size_t kMaxQuotedBytes = 200;
  const std::string shown(text.substr(0, kMaxQuotedBytes));
  return absl::StrCat("\"", absl::CHexEscape(shown), text.size() > shown.size() ? "\"..." : "\"");
}

absl::Status ValidateName(const std::string& what, std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("._-:@").find(c) != std::string_view::npos;
  };
  if (!name.empty() && name.size() <= kMaxNameBytes && absl::ascii_isalnum(name.front()) &&
      std::all_of(name.begin(), name.end(), allowed)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat(what, " ", Quote(name), " is not valid; use 1 to ", kMaxNameBytes,
                   " ASCII letters, digits and . _ - : @, starting with a letter or digit"));
}

}  // namespace rdmad
