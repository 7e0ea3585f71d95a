#include "common/config/group_rule.h"

#include <pwd.h>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::config {
namespace {

absl::StatusOr<uid_t> UidOf(const std::string& user) {
  constexpr size_t kEntryBytes = 64 << 10;
  std::vector<char> buffer(kEntryBytes);
  passwd entry{};
  passwd* found = nullptr;
  getpwnam_r(user.c_str(), &entry, buffer.data(), buffer.size(), &found);
  if (found != nullptr && user.find('\0') == std::string::npos) return found->pw_uid;
  return absl::InvalidArgumentError("this host has no user " + Quote(user) +
                                    "; correct the name, or write \"uid:NUMBER\"");
}

}  // namespace

absl::Status ValidateGlob(const std::string& glob) {
  if (ValidateName("name", absl::StrReplaceAll(glob, {{"*", "x"}, {"?", "x"}})).ok()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(glob), " can match no name; use 1 to ", kMaxNameBytes,
      " ASCII letters, digits and . _ - : @, with * for any characters and ? for one"));
}

absl::StatusOr<CallerPattern> ParseCallerPattern(const std::string& text) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits(':', 1));
  const std::string kind = absl::AsciiStrToLower(absl::StripAsciiWhitespace(parts.first));
  const std::string value(absl::StripAsciiWhitespace(parts.second));
  if (kind == "*" && value.empty()) return CallerPattern{};
  if (uid_t uid = 0; kind == "uid" && absl::SimpleAtoi(value, &uid)) return CallerPattern{uid};
  if (kind == "user") {
    RDMAD_ASSIGN_OR_RETURN(const uid_t uid, UidOf(value));
    return CallerPattern{uid};
  }
  if (kind == "cert") {
    RDMAD_RETURN_IF_ERROR(ValidateGlob(value));
    return CallerPattern{.certificate = value};
  }
  return absl::InvalidArgumentError(
      Quote(text) + R"( names no caller; write "uid:1000", "user:alice", "cert:front-*" or "*")");
}

}  // namespace rdmad::config
