#include "server/directory/etcd/urls.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::etcd {
namespace {

absl::Status BadUrls(const std::string& problem) {
  return absl::InvalidArgumentError(absl::StrCat(
      "--directory: ", problem, "; write etcd:https://HOST:2379,https://HOST:2379 or, for an etcd ",
      "without TLS, etcd:http://HOST:2379"));
}

absl::Status AddUrl(const std::string& typed, Urls& urls) {
  // Not quoted, since it may hold a password.
  if (typed.find('@') != std::string::npos) {
    return BadUrls("a URL has a user name, but rdmad shows etcd only a certificate");
  }
  const std::string lower = absl::AsciiStrToLower(typed);
  absl::string_view rest = lower;
  const bool https = absl::ConsumePrefix(&rest, "https://");
  if (!https && !absl::ConsumePrefix(&rest, "http://")) {
    return BadUrls(Quote(typed) + " starts with neither https:// nor http://");
  }
  if (!urls.members.empty() && https != urls.https) return BadUrls("it mixes http and https");
  urls.https = https;

  std::string where(absl::StripSuffix(rest, "/"));
  if (where.empty()) return BadUrls(Quote(typed) + " has no host");
  if (where.find_first_of("/?#") != std::string::npos) {
    return BadUrls(Quote(typed) + " has a path (a prefix for keys goes in --etcd-prefix)");
  }
  if (where.ends_with(']') || where.find(':') == std::string::npos) where += ":2379";
  RDMAD_ASSIGN_OR_RETURN(const tls::HostPort member,
                         tls::ParseHostPort("--directory: etcd's address", where));
  const auto same = [&](const tls::HostPort& other) { return ToString(other) == ToString(member); };
  if (std::none_of(urls.members.begin(), urls.members.end(), same)) urls.members.push_back(member);
  if (urls.members.size() <= kMaxUrls) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("--directory names more than ", kMaxUrls,
                                                 " members of etcd; a few of them are enough"));
}

}  // namespace

absl::StatusOr<Urls> ParseUrls(const std::string& text) {
  Urls urls;
  for (const absl::string_view url :
       absl::StrSplit(text, absl::ByAnyChar(",; \t\r\n"), absl::SkipEmpty())) {
    RDMAD_RETURN_IF_ERROR(AddUrl(std::string(url), urls));
  }
  if (urls.members.empty()) return BadUrls("it names no member of etcd");
  return urls;
}

}  // namespace rdmad::etcd
