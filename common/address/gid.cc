#include "common/address/gid.h"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/address/pasted_text.h"
#include "common/base/text.h"

namespace rdmad {
namespace {

constexpr size_t kGidBytes = sizeof(Gid::bytes);

std::optional<Gid> FromByteFields(const std::vector<std::string>& fields, int base) {
  Gid gid;
  for (size_t i = 0; i < kGidBytes; ++i) {
    const std::optional<uint64_t> byte = ParseDigits(fields[i], base);
    if (!byte || *byte > 0xff || fields[i].size() > (base == 16 ? 2U : 3U)) return std::nullopt;
    gid.bytes[i] = *byte;
  }
  return gid;
}

// perftest prints these in decimal and Mooncake in hex, both padded to two digits.
absl::StatusOr<Gid> ParseSixteenFields(const std::string& text,
                                       const std::vector<std::string>& fields) {
  const std::optional<Gid> decimal = FromByteFields(fields, 10);
  const std::optional<Gid> hex = FromByteFields(fields, 16);
  if (decimal && hex && *decimal != *hex) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " is ambiguous: its sixteen fields mean ", ToString(*decimal),
                     " in decimal, as perftest prints them, and ", ToString(*hex),
                     " in hex; give the one that you mean"));
  }
  if (decimal) return *decimal;
  if (hex) return *hex;
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(text), " is not a GID: sixteen fields must be all decimal bytes (0 to 255) or all hex ",
      "bytes (00 to ff); copy it again"));
}

std::optional<Gid> ParseIp(const std::string& text) {
  if (text.find('\0') != std::string::npos) return std::nullopt;  // inet_pton would stop there.
  Gid gid;
  if (inet_pton(AF_INET6, text.c_str(), gid.bytes.data()) == 1) return gid;
  if (inet_pton(AF_INET, text.c_str(), gid.bytes.data()) == 1) {
    return Gid::FromIpv4(gid.bytes.data());
  }
  return std::nullopt;
}

bool IsGuid(const std::vector<std::string>& fields) {
  const auto hex_of_size = [](size_t size) {
    return [size](const std::string& field) {
      return field.size() == size && ParseDigits(field, 16).has_value();
    };
  };
  if (fields.size() == 4) return std::all_of(fields.begin(), fields.end(), hex_of_size(4));
  return fields.size() == 1 && fields[0].starts_with("0x") && hex_of_size(16)(fields[0].substr(2));
}

absl::Status NotAGid(const std::string& text, const std::vector<std::string>& fields) {
  if (IsGuid(fields)) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(text), " is a GUID, which is half as long as a GID; take the port's GID from ",
        "`rdmactl devices`, `show_gids` or `ibv_devinfo -v`"));
  }
  const size_t suffix = text.find_first_of(fields.size() == 2 ? ":/%" : "/%");
  if (suffix != std::string::npos && ParseIp(text.substr(0, suffix))) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(text), " is not a GID, which has no port, prefix length or zone; leave out ",
        Quote(text.substr(suffix)), ", and give a queue pair as in 192.0.2.10,qpn=0x1a3"));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(text), " is not a GID; give an IPv4 or IPv6 address, such as 192.0.2.10 or ",
      "fe80::200:5eff:fe00:5301 (host names are not looked up)"));
}

}  // namespace

bool Gid::IsLinkLocal() const {
  if (IsIpv4()) return bytes[12] == 169 && bytes[13] == 254;
  return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

bool Gid::IsLoopback() const {
  if (IsIpv4()) return bytes[12] == 127;
  return std::memcmp(bytes.data(), &in6addr_loopback, kGidBytes) == 0;
}

bool Gid::IsMulticast() const {
  if (!IsIpv4()) return bytes[0] == 0xff;
  return (bytes[12] & 0xf0) == 0xe0 || (bytes[12] & bytes[13] & bytes[14] & bytes[15]) == 0xff;
}

std::string ToString(const Gid& gid) {
  char text[INET6_ADDRSTRLEN];
  return inet_ntop(AF_INET6, gid.bytes.data(), text, sizeof text);
}

std::string ToIpString(const Gid& gid) {
  if (!gid.IsIpv4()) return ToString(gid);
  char text[INET_ADDRSTRLEN];
  return inet_ntop(AF_INET, &gid.bytes[12], text, sizeof text);
}

absl::StatusOr<Gid> ParseGid(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  const std::string word(text);
  if (const std::optional<Gid> gid = ParseIp(word)) return *gid;

  const std::vector<std::string> fields = absl::StrSplit(word, absl::MaxSplits(':', kGidBytes));
  if (fields.size() == kGidBytes) return ParseSixteenFields(word, fields);
  if (word.size() == 2 * kGidBytes) {
    if (const std::optional<Gid> gid =
            FromByteFields(absl::StrSplit(word, absl::ByLength(2)), 16)) {
      return *gid;
    }
  }
  return NotAGid(word, fields);
}

int CommonPrefixBits(const Gid& a, const Gid& b) {
  int bits = 0;
  for (size_t i = 0; i < kGidBytes; ++i) {
    const uint8_t difference = a.bytes[i] ^ b.bytes[i];
    bits += std::countl_zero(difference);
    if (difference != 0) break;
  }
  return bits;
}

}  // namespace rdmad
