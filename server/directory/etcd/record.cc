#include "server/directory/etcd/record.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/backend.h"
#include "server/directory/validation.h"
#include "server/directory/viewer.h"

namespace rdmad::etcd {
namespace {

constexpr char kRecordTitle[] = "rdmad-member ";
constexpr uint32_t kRecordVersion = 2;
constexpr size_t kMaxRecordBytes = 64 << 10;
constexpr size_t kMaxPrefixBytes = 128;

// Words of the form NAME=VALUE. Those that nobody asks for are ignored.
class Fields {
 public:
  Fields(std::string_view text, char separator) {
    words_.reserve(16);
    for (const absl::string_view word :
         absl::StrSplit(absl::string_view(text.data(), text.size()), separator)) {
      words_.emplace_back(word.data(), word.size());
    }
  }

  std::vector<std::string_view> All(std::string_view name) const {
    std::vector<std::string_view> values;
    for (const std::string_view word : words_) {
      if (const auto value = ValueIn(word, name)) values.push_back(*value);
    }
    return values;
  }

  // Empty if it is missing.
  std::string_view Text(std::string_view name) const {
    for (const std::string_view word : words_) {
      if (const auto value = ValueIn(word, name)) return *value;
    }
    return "";
  }

  template <typename Number>
  absl::Status Read(const char* name, Number& number) const {
    const std::string_view text = Text(name);
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error == std::errc() && end == text.end()) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("its ", name, " is missing or out of range"));
  }

 private:
  static std::optional<std::string_view> ValueIn(std::string_view word, std::string_view name) {
    if (!word.starts_with(name) || !word.substr(name.size()).starts_with('=')) return std::nullopt;
    return word.substr(name.size() + 1);
  }

  std::vector<std::string_view> words_;
};

// Not ToString(Address): what people read and type may change, and this may not.
void AppendAddress(std::string& record, const Address& address) {
  absl::StrAppend(&record, "gid=", ToString(address.gid),
                  ",protocol=", static_cast<int>(address.protocol), ",lid=", address.lid,
                  ",qpn=", address.qpn, ",qkey=", address.qkey, ",pkey=", address.pkey,
                  ",sl=", static_cast<int>(address.service_level), ",mtu=", address.mtu);
}

absl::StatusOr<PortAddress> DecodePort(std::string_view text, uint64_t incarnation) {
  const Fields fields(text, ',');
  Address address{.incarnation = incarnation};
  RDMAD_ASSIGN_OR_RETURN(address.gid, ParseGid(fields.Text("gid")));
  uint8_t protocol = 0;
  RDMAD_RETURN_IF_ERROR(fields.Read("protocol", protocol));
  RDMAD_RETURN_IF_ERROR(
      CheckRange("its protocol", protocol, static_cast<uint8_t>(Protocol::kInfiniBand)));
  address.protocol = static_cast<Protocol>(protocol);
  RDMAD_RETURN_IF_ERROR(fields.Read("lid", address.lid));
  RDMAD_RETURN_IF_ERROR(fields.Read("qpn", address.qpn));
  RDMAD_RETURN_IF_ERROR(fields.Read("qkey", address.qkey));
  RDMAD_RETURN_IF_ERROR(fields.Read("pkey", address.pkey));
  RDMAD_RETURN_IF_ERROR(fields.Read("sl", address.service_level));
  RDMAD_RETURN_IF_ERROR(fields.Read("mtu", address.mtu));
  PortAddress port{address, std::string(fields.Text("rail"))};
  if (!fields.Text("speed").empty()) RDMAD_RETURN_IF_ERROR(fields.Read("speed", port.speed_mbps));
  for (const std::string_view gid : fields.All("also")) {
    RDMAD_ASSIGN_OR_RETURN(port.other_gids.emplace_back(), ParseGid(gid));
  }
  return port;
}

absl::StatusOr<directory::Member> DecodeMember(const Fields& fields) {
  directory::Member member{.name = std::string(fields.Text("name")),
                           .node = std::string(fields.Text("node")),
                           .owner = std::string(fields.Text("owner"))};
  RDMAD_RETURN_IF_ERROR(fields.Read("host", member.host));
  uint64_t incarnation = 0;
  RDMAD_RETURN_IF_ERROR(fields.Read("incarnation", incarnation));
  RDMAD_ASSIGN_OR_RETURN(const PortAddress first, DecodePort(fields.Text("address"), incarnation));
  member.address = first.address;
  for (const std::string_view port : fields.All("port")) {
    RDMAD_ASSIGN_OR_RETURN(member.ports.emplace_back(), DecodePort(port, incarnation));
  }
  const std::string_view blob = fields.Text("blob");
  if (!absl::Base64Unescape({blob.data(), blob.size()}, &member.blob)) {
    return absl::InvalidArgumentError("its blob is not base64");
  }
  RDMAD_RETURN_IF_ERROR(directory::ValidateMember(member));
  RDMAD_RETURN_IF_ERROR(ValidateName("node name", member.node));
  return member;
}

}  // namespace

absl::StatusOr<Keys> Keys::Under(std::string_view prefix) {
  std::string bare(absl::StripAsciiWhitespace({prefix.data(), prefix.size()}));
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("/._-:@").find(c) != std::string_view::npos;
  };
  if (bare.empty() || bare.size() > kMaxPrefixBytes ||
      !std::all_of(bare.begin(), bare.end(), allowed)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--etcd-prefix ", Quote(prefix), " is not valid; use 1 to ", kMaxPrefixBytes,
                     " ASCII letters, digits and / . _ - : @, as in /rdmad/"));
  }
  if (!bare.ends_with('/')) bare += '/';
  return Keys(bare);
}

std::string Keys::Hidden() const { return members_ + directory::kHiddenPrefix; }

std::pair<std::string_view, std::string_view> Keys::Split(std::string_view key) const {
  const size_t comma = key.find(',');
  if (!key.starts_with(members_) || comma == std::string_view::npos) return {};
  return {key.substr(members_.size(), comma - members_.size()), key.substr(comma + 1)};
}

std::string EncodeMessage(const directory::RelayMessage& message) {
  return absl::StrCat(message.node, " ", message.kind, " ", message.payload);
}

std::optional<directory::RelayMessage> DecodeMessage(const std::string& channel,
                                                     const std::string& value) {
  std::vector<std::string> parts = absl::StrSplit(value, absl::MaxSplits(' ', 2));
  parts.resize(3);
  directory::RelayMessage message{channel, parts[1], std::move(parts[2]), parts[0]};
  if (!directory::ValidateRelayMessage(message).ok()) return std::nullopt;
  return message;
}

std::string EncodeRecord(const std::string& group, const directory::Member& member) {
  // A daemon that reads only version 1 would show a private member to everybody.
  std::string record =
      absl::StrCat(kRecordTitle, "version=", member.owner.empty() ? 1 : kRecordVersion,
                   " group=", group, " name=", member.name, " node=", member.node,
                   " host=", member.host, " incarnation=", member.address.incarnation, " address=");
  AppendAddress(record, member.address);
  for (const PortAddress& port : member.ports) {
    record += " port=";
    AppendAddress(record, port.address);
    if (!port.rail.empty()) absl::StrAppend(&record, ",rail=", port.rail);
    if (port.speed_mbps != 0) absl::StrAppend(&record, ",speed=", port.speed_mbps);
    for (const Gid& gid : port.other_gids) absl::StrAppend(&record, ",also=", ToString(gid));
  }
  if (!member.owner.empty()) absl::StrAppend(&record, " owner=", member.owner);
  if (!member.blob.empty()) absl::StrAppend(&record, " blob=", absl::Base64Escape(member.blob));
  return record;
}

absl::StatusOr<directory::Member> DecodeRecord(std::string_view group, std::string_view name,
                                               std::string_view record) {
  if (!record.starts_with(kRecordTitle) || record.size() > kMaxRecordBytes) {
    return absl::InvalidArgumentError("it is not a member's record");
  }
  const Fields fields(record.substr(0, record.find_last_not_of("\r\n") + 1), ' ');
  uint32_t version = 0;
  RDMAD_RETURN_IF_ERROR(fields.Read("version", version));
  if (version == 0) return absl::InvalidArgumentError("its version is 0");
  if (version > kRecordVersion) {
    return absl::UnimplementedError(
        absl::StrCat("it has version ", version, ", and this rdmad reads ", kRecordVersion));
  }
  if (fields.Text("group") != group || fields.Text("name") != name) {
    return absl::InvalidArgumentError(absl::StrCat("it describes ", Quote(fields.Text("name")),
                                                   " of group ", Quote(fields.Text("group"))));
  }
  RDMAD_RETURN_IF_ERROR(directory::ValidateStoredGroup(std::string(group)));
  return DecodeMember(fields);
}

}  // namespace rdmad::etcd
