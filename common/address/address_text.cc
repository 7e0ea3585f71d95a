// ParseAddress: our own form, and those that other RDMA tools print.

#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/address/address.h"
#include "common/address/gid_rows.h"
#include "common/address/pasted_text.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad {
namespace {

constexpr size_t kMaxAddressBytes = 1024;
constexpr std::string_view kLibfabricScheme = "fi_addr_ib_ud://";
constexpr char kOwnForm[] =
    "GID,qpn=N[,lid=N][,qkey=N][,pkey=N][,sl=N][,mtu=N][,protocol=v1|v2|ib]";

constexpr std::string_view kKeys[] = {"gid", "qpn", "lid", "qkey", "pkey", "sl", "mtu", "protocol"};
// What perftest and the pingpong programs print beside an address.
constexpr std::string_view kIgnoredKeys[] = {"psn", "out", "rkey", "vaddr", "srqn"};

bool Contains(std::span<const std::string_view> words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// Decimal or 0x, unless `base` is 16.
absl::StatusOr<uint32_t> ParseNumber(const std::string& key, std::string_view text, uint32_t max,
                                     int base) {
  const bool prefixed = text.starts_with("0x");
  const std::optional<uint64_t> value =
      prefixed ? ParseDigits(text.substr(2), 16) : ParseDigits(text, base);
  if (!value) {
    return absl::InvalidArgumentError(
        absl::StrCat(key, " ", Quote(text), " is not a number from 0 to ", max, "; write it in ",
                     base == 16 ? "hex" : "decimal, or in hex after 0x"));
  }
  RDMAD_RETURN_IF_ERROR(CheckRange(key, *value, max));
  return *value;
}

// `key` is one of kKeys.
absl::Status SetField(Address& address, const std::string& key, const std::string& value,
                      int base = 10) {
  if (key == "gid") {
    RDMAD_ASSIGN_OR_RETURN(address.gid, ParseGid(value));
  } else if (key == "qpn") {
    const auto wide = ParseNumber(key, value, UINT32_MAX, base);
    RDMAD_ASSIGN_OR_RETURN(
        address.qpn, wide.ok() && IsRcOnly(*wide) ? wide : ParseNumber(key, value, kMaxQpn, base));
  } else if (key == "lid") {
    RDMAD_ASSIGN_OR_RETURN(address.lid, ParseNumber(key, value, kMaxLid, base));
  } else if (key == "qkey") {
    RDMAD_ASSIGN_OR_RETURN(address.qkey, ParseNumber(key, value, UINT32_MAX, base));
  } else if (key == "pkey") {
    RDMAD_ASSIGN_OR_RETURN(address.pkey, ParseNumber(key, value, UINT16_MAX, base));
    if (address.pkey == 0) address.pkey = kDefaultPkey;
  } else if (key == "sl") {
    RDMAD_ASSIGN_OR_RETURN(address.service_level, ParseNumber(key, value, kMaxServiceLevel, base));
  } else if (key == "mtu") {
    RDMAD_ASSIGN_OR_RETURN(address.mtu, ParseNumber(key, value, kMaxAddressMtu, base));
  } else {
    address.protocol = ProtocolFromWord(value);
    if (address.protocol == Protocol::kUnspecified) {
      return absl::InvalidArgumentError(
          absl::StrCat("protocol ", Quote(value), " is not known; give v1, v2 or ib"));
    }
  }
  return absl::OkStatus();
}

// GID:QPN/LID/PKEY/SL, with the numbers in bare hex.
absl::StatusOr<Address> ParseLibfabric(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text.substr(kLibfabricScheme.size()), '/');
  const size_t colon = parts[0].rfind(':');
  if (parts.size() != 4 || colon == std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " is not a whole libfabric address; give ",
                     "fi_addr_ib_ud://GID:QPN/LID/PKEY/SL, as fi_av_straddr prints it"));
  }
  Address address;
  RDMAD_RETURN_IF_ERROR(SetField(address, "gid", parts[0].substr(0, colon)));
  RDMAD_RETURN_IF_ERROR(SetField(address, "qpn", parts[0].substr(colon + 1), 16));
  RDMAD_RETURN_IF_ERROR(SetField(address, "lid", parts[1], 16));
  RDMAD_RETURN_IF_ERROR(SetField(address, "pkey", parts[2], 16));
  RDMAD_RETURN_IF_ERROR(SetField(address, "sl", parts[3], 16));
  // libfabric holds the P_Key in network order, and prints it as a little-endian number.
  address.pkey = static_cast<uint16_t>(address.pkey << 8 | address.pkey >> 8);
  return address;
}

// LLLL:QQQQQQ:PPPPPP:GID, which ibv_ud_pingpong sends over TCP.
bool IsPingpongMessage(const std::string& word) {
  return word.size() == 51 && word[4] == ':' && word[11] == ':' && word[18] == ':';
}

absl::StatusOr<Address> ParsePingpongMessage(const std::string& word) {
  Address address;
  RDMAD_RETURN_IF_ERROR(SetField(address, "lid", word.substr(0, 4), 16));
  RDMAD_RETURN_IF_ERROR(SetField(address, "qpn", word.substr(5, 6), 16));
  RDMAD_RETURN_IF_ERROR(SetField(address, "gid", word.substr(19)));
  return address;
}

// A GID and pairs of key and value. Our own form and those of perftest and the pingpong programs
// differ only in their punctuation.
absl::StatusOr<Address> ParseFields(const std::string& lower) {
  const std::vector<std::string> words =
      SplitFields(absl::StrReplaceAll(lower, {{"=", " "}, {"q_key", "qkey"}, {"p_key", "pkey"}}));
  const bool has_heading =
      words.size() > 1 && words[1] == "address:" && (words[0] == "local" || words[0] == "remote");
  Address address;
  std::set<std::string> seen;
  for (size_t i = has_heading ? 2 : 0; i < words.size(); ++i) {
    if (words[i] == "roce" && i + 1 < words.size()) continue;  // The version follows.
    std::string key = words[i].substr(0, words[i].find(':'));
    std::string value = words[i];
    if (Contains(kKeys, key) || Contains(kIgnoredKeys, key)) {
      value.erase(0, key.size() + 1);
      if (value.empty() && i + 1 < words.size()) value = words[++i];
    } else if (!seen.contains("gid")) {
      key = "gid";
    } else if (ProtocolFromWord(value) != Protocol::kUnspecified) {
      key = "protocol";
    } else {
      return absl::InvalidArgumentError(absl::StrCat(
          Quote(value), " is not a field of an address; give one address, as ", kOwnForm));
    }
    if (!seen.insert(key).second) {
      return absl::InvalidArgumentError(
          absl::StrCat(key, " is given twice; give one address, with each field once"));
    }
    if (Contains(kKeys, key)) RDMAD_RETURN_IF_ERROR(SetField(address, key, value));
  }
  if (!seen.contains("gid") && address.lid == 0) {
    return absl::InvalidArgumentError(absl::StrCat("the address has no GID; give ", kOwnForm,
                                                   ", or both of the lines that perftest prints"));
  }
  return address;
}

absl::StatusOr<Address> ParseAnyForm(const std::string& lower) {
  const std::vector<std::string> fields = SplitFields(lower);
  if (fields.size() == 1 && fields[0].starts_with(kLibfabricScheme)) {
    return ParseLibfabric(fields[0]);
  }
  if (fields.size() == 1 && IsPingpongMessage(fields[0])) return ParsePingpongMessage(fields[0]);
  if (IsDevinfoRow(fields)) {
    RDMAD_ASSIGN_OR_RETURN(const GidEntry entry, ParseDevinfoRow(fields));
    return Address{.gid = entry.gid, .protocol = entry.protocol};
  }
  if (IsShowGidsRow(fields) && !Contains(kKeys, fields[0])) {
    RDMAD_ASSIGN_OR_RETURN(const ShowGidsRow row, ParseShowGidsRow(fields));
    // One row cannot tell InfiniBand from a RoCE v1 entry of another network namespace.
    return Address{
        .gid = row.entry.gid,
        .protocol = LooksLikeInfiniBand(row.entry) ? Protocol::kUnspecified : row.entry.protocol};
  }
  return ParseFields(lower);
}

// The GID that ends a word. A label may touch it: one that ends in "gid" or "gids", or in a colon.
std::optional<std::string> GidEnding(const std::string& word) {
  const size_t last_letter = word.find_last_not_of("0123456789abcdef:.[]");
  if (last_letter == std::string::npos)
    return ParseGid(word).ok() ? std::optional(word) : std::nullopt;
  size_t start = std::min(word.find(':', last_letter), word.size());
  if (const size_t name = word.rfind("gid"); name != std::string::npos && name + 3 >= last_letter) {
    start = std::max(name + 3, last_letter + 1);
  }
  for (const size_t at : {start, start + 1}) {
    if (at < word.size() && (at == start || word[start] == ':') && ParseGid(word.substr(at)).ok())
      return word.substr(at);
  }
  return std::nullopt;
}

// Drops all that stands before the first GID, apart from the fields that an address has.
std::optional<std::string> WithoutLabel(const std::string& lower) {
  const std::vector<std::string> words = SplitFields(absl::StrReplaceAll(lower, {{"=", " "}}));
  std::string fields;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (const std::optional<std::string> gid = GidEnding(*word)) {
      return absl::StrCat(fields, *gid, " ", absl::StrJoin(word + 1, words.end(), " "));
    }
    const std::string key = word->substr(0, word->find(':'));
    if (key == "gid" || !Contains(kKeys, key)) continue;
    absl::StrAppend(&fields, *word, " ");
    if (word->size() <= key.size() + 1 && word + 1 != words.end())
      absl::StrAppend(&fields, *++word, " ");
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Address> ParseAddress(std::string_view text) {
  if (text.size() > kMaxAddressBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("an address of ", text.size(), " bytes is too long; give one, as ", kOwnForm));
  }
  RDMAD_ASSIGN_OR_RETURN(const Address address,
                         ParseAnyForm(absl::AsciiStrToLower(Normalize(text))));
  if (address.gid.IsEmptySlot()) RDMAD_RETURN_IF_ERROR(ValidatePort(address));
  return address;
}

absl::StatusOr<Address> ParseLabelledAddress(std::string_view text) {
  absl::StatusOr<Address> plain = ParseAddress(text);
  if (plain.ok() || text.size() > kMaxAddressBytes) return plain;
  const std::string lower = absl::AsciiStrToLower(Normalize(text));
  // A damaged row of a table is not a label.
  if (IsShowGidsRow(SplitFields(lower)) && SplitFields(lower).size() > 4) return plain;
  const std::optional<std::string> bare = WithoutLabel(lower);
  return bare ? ParseAddress(*bare) : plain;
}

}  // namespace rdmad
