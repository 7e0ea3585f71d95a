#include "common/tls/words.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace rdmad::tls {
namespace {

std::optional<std::string> NormalAddress(const std::string& text) {
  const int family = text.find(':') == std::string::npos ? AF_INET : AF_INET6;
  in6_addr address{};
  if (inet_pton(family, text.c_str(), &address) != 1) return std::nullopt;
  std::array<char, INET6_ADDRSTRLEN> normal{};
  return inet_ntop(family, &address, normal.data(), normal.size());
}

bool IsLabel(absl::string_view label) {
  constexpr size_t kMaxLabelBytes = 63;
  return !label.empty() && label.size() <= kMaxLabelBytes && label.front() != '-' &&
         label.back() != '-' && std::all_of(label.begin(), label.end(), [](char c) {
           return absl::ascii_isalnum(c) || c == '-' || c == '_';
         });
}

}  // namespace

std::string TimeText(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", time, absl::UTCTimeZone());
}

bool IsIpAddress(const std::string& host) { return NormalAddress(host).has_value(); }

std::optional<std::string> NormalHost(std::string_view text) {
  constexpr size_t kMaxHostBytes = 253;
  if (text.size() > kMaxHostBytes || text.find('\0') != std::string_view::npos) return std::nullopt;
  if (text.starts_with('[') && text.ends_with(']')) {
    return NormalAddress(std::string(text.substr(1, text.size() - 2)));
  }
  std::string host = absl::AsciiStrToLower(std::string(text));
  if (auto address = NormalAddress(host)) return address;
  const std::vector<absl::string_view> labels = absl::StrSplit(absl::StripSuffix(host, "."), '.');
  // One that ends in a number is a mistyped address.
  if (!std::all_of(labels.begin(), labels.end(), IsLabel) ||
      std::all_of(labels.back().begin(), labels.back().end(), absl::ascii_isdigit)) {
    return std::nullopt;
  }
  return host;
}

}  // namespace rdmad::tls
