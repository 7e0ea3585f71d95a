#include "common/address/gid_rows.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/address/pasted_text.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad {
namespace {

std::optional<uint32_t> ParseIndex(std::string_view text) {
  const std::optional<uint64_t> index = ParseDigits(text, 10);
  if (!index || *index > UINT32_MAX) return std::nullopt;
  return *index;
}

absl::Status Damaged(const std::vector<std::string>& fields, const char* expected) {
  return absl::InvalidArgumentError(absl::StrCat(Quote(absl::StrJoin(fields, " ")), " is not ",
                                                 expected, "; copy the whole line again"));
}

}  // namespace

bool IsShowGidsRow(const std::vector<std::string>& fields) {
  if (fields.size() < 4) return false;
  const int numbers = (ParseIndex(fields[1]) ? 1 : 0) + (ParseIndex(fields[2]) ? 1 : 0);
  const bool has_gid = std::any_of(fields.begin() + 2, fields.end(), [](const std::string& field) {
    return std::count(field.begin(), field.end(), ':') > 2;  // A time of day has two.
  });
  const bool has_version = std::any_of(fields.begin() + 3, fields.end(), [](const auto& field) {
    return ProtocolFromWord(field) != Protocol::kUnspecified;
  });
  return numbers > 0 && numbers + (has_gid ? 1 : 0) + (has_version ? 1 : 0) >= 3;
}

absl::StatusOr<ShowGidsRow> ParseShowGidsRow(const std::vector<std::string>& fields) {
  const auto damaged = [&] {
    return Damaged(fields, "a row of show_gids (DEV PORT INDEX GID [IPv4] VER [DEV])");
  };
  const std::optional<uint32_t> port = ParseIndex(fields[1]);
  const std::optional<uint32_t> index = ParseIndex(fields[2]);
  if (!port || !index) return damaged();
  RDMAD_RETURN_IF_ERROR(ValidateName("device name", fields[0]));
  ShowGidsRow row{absl::StrCat(fields[0], ":", *port), {.index = *index}};
  RDMAD_ASSIGN_OR_RETURN(row.entry.gid, ParseGid(fields[3]));

  size_t next = 4;
  if (next < fields.size() && fields[next] == ToIpString(row.entry.gid)) ++next;
  if (next == fields.size()) return damaged();
  row.entry.protocol = ProtocolFromWord(fields[next++]);
  if (next < fields.size()) row.entry.netdev = fields[next++];
  const bool printable =
      std::all_of(row.entry.netdev.begin(), row.entry.netdev.end(), absl::ascii_isgraph);
  if (row.entry.protocol == Protocol::kUnspecified || next != fields.size() || !printable) {
    return damaged();
  }
  return row;
}

bool LooksLikeInfiniBand(const GidEntry& entry) {
  return entry.protocol != Protocol::kRoceV2 && entry.netdev.empty() && !entry.gid.IsIpv4();
}

bool IsDevinfoRow(const std::vector<std::string>& fields) {
  return !fields.empty() && absl::StartsWithIgnoreCase(fields[0], "gid[");
}

absl::StatusOr<GidEntry> ParseDevinfoRow(const std::vector<std::string>& fields) {
  const auto damaged = [&] { return Damaged(fields, "a GID line of `ibv_devinfo -v`"); };
  const std::string line = absl::StrJoin(fields, " ").substr(std::string_view("gid[").size());
  const size_t close = line.find("]:");
  if (close == std::string::npos) return damaged();
  const std::optional<uint32_t> index =
      ParseIndex(std::string(absl::StripAsciiWhitespace(line.substr(0, close))));
  const std::vector<std::string> rest = SplitFields(line.substr(close + 2));
  if (!index || rest.empty()) return damaged();

  GidEntry entry{.index = *index};
  RDMAD_ASSIGN_OR_RETURN(entry.gid, ParseGid(rest[0]));
  entry.protocol = ProtocolFromWord(absl::StrJoin(rest.begin() + 1, rest.end(), ""));
  if (rest.size() > 1 && entry.protocol == Protocol::kUnspecified) return damaged();
  return entry;
}

Protocol ProtocolFromWord(const std::string& word) {
  const std::string lower = absl::AsciiStrToLower(word);
  if (lower == "v1" || lower == "rocev1" || lower == "ib/rocev1") return Protocol::kRoceV1;
  if (lower == "v2" || lower == "rocev2") return Protocol::kRoceV2;
  if (lower == "ib" || lower == "infiniband") return Protocol::kInfiniBand;
  return Protocol::kUnspecified;
}

}  // namespace rdmad
