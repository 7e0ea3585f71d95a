// Names and users' text, with the standard library alone, so that the client core can use them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace rdmad {

inline constexpr size_t kMaxNameBytes = 128;

// Users' text made safe for a message, log line or terminal: quoted, escaped and cut short.
inline std::string Quote(std::string_view text) {
  constexpr size_t kMaxQuotedBytes = 200;
  constexpr std::string_view kSpecial = "\n\r\t\"'\\";
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string quoted = "\"";
  for (const char c : text.substr(0, kMaxQuotedBytes)) {
    if (const size_t at = kSpecial.find(c); at != std::string_view::npos) {
      quoted += {'\\', "nrt\"'\\"[at]};
    } else if (c < ' ' || c > '~') {
      quoted += {'\\', 'x', kHex[c >> 4 & 15], kHex[c & 15]};
    } else {
      quoted += c;
    }
  }
  return quoted + (text.size() > kMaxQuotedBytes ? "\"..." : "\"");
}

// Names of nodes, groups, members and objects share one alphabet, which needs no escaping in a
// terminal, a log or a key.
inline bool IsValidName(std::string_view name) {
  const auto alphanumeric = [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  return !name.empty() && name.size() <= kMaxNameBytes && alphanumeric(name.front()) &&
         std::all_of(name.begin(), name.end(), [&](char c) {
           return alphanumeric(c) || std::string_view("._-:@").find(c) != std::string_view::npos;
         });
}

// `what` starts the message, as in "group name".
inline std::string InvalidNameMessage(const std::string& what, std::string_view name) {
  return what + " " + Quote(name) + " is not valid; use 1 to " + std::to_string(kMaxNameBytes) +
         " ASCII letters, digits and . _ - : @, starting with a letter or digit";
}

}  // namespace rdmad
