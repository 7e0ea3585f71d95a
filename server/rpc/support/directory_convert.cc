#include "server/rpc/support/directory_convert.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/directory/viewer.h"
#include "server/rpc/support/convert.h"

namespace rdmad::rpc {

using directory::Change;
using ChangeProto = v1::WatchResponse::Change;

v1::Member ToProto(const directory::Member& member) {
  v1::Member proto;
  proto.set_name(member.name);
  *proto.mutable_address() = ToProto(member.address);
  proto.set_blob(member.blob);
  proto.set_node(member.node);
  for (const PortAddress& port : member.ports) {
    v1::Member::Port& added = *proto.add_ports();
    *added.mutable_address() = ToProto(port.address);
    added.set_rail(port.rail);
    added.set_speed_mbps(port.speed_mbps);
    for (const Gid& gid : port.other_gids) added.add_other_gids(ToString(gid));
  }
  proto.set_problem(member.problem);
  proto.set_host(member.host);
  proto.set_owner(member.owner);
  return proto;
}

absl::StatusOr<directory::Member> FromProto(const v1::Member& member) {
  RDMAD_ASSIGN_OR_RETURN(const Address address, FromProto(member.address()));
  directory::Member result{member.name(), address, member.blob(), member.node(), {}, member.host()};
  result.owner = member.owner();
  RDMAD_RETURN_IF_ERROR(CheckRange("the number of ports", member.ports_size(), kMaxPorts));
  for (const v1::Member::Port& port : member.ports()) {
    RDMAD_ASSIGN_OR_RETURN(const Address other, FromProto(port.address()));
    result.ports.push_back({other, port.rail(), port.speed_mbps()});
    RDMAD_RETURN_IF_ERROR(
        CheckRange("the number of a port's other GIDs", port.other_gids_size(), kMaxOtherGids));
    for (const std::string& gid : port.other_gids()) {
      RDMAD_ASSIGN_OR_RETURN(result.ports.back().other_gids.emplace_back(), ParseGid(gid));
    }
  }
  return result;
}

v1::RelayMessage ToProto(const directory::RelayMessage& message) {
  v1::RelayMessage proto;
  proto.set_channel(message.channel);
  proto.set_kind(message.kind);
  proto.set_payload(message.payload);
  proto.set_node(message.node);
  return proto;
}

directory::RelayMessage FromProto(const v1::RelayMessage& message) {
  return {message.channel(), message.kind(), message.payload(), message.node()};
}

v1::Cursor ToProto(const directory::Cursor& cursor) {
  v1::Cursor proto;
  proto.set_epoch(cursor.epoch);
  proto.set_revision(cursor.revision);
  return proto;
}

std::vector<directory::Member> FromProto(
    const google::protobuf::RepeatedPtrField<v1::LeaveRequest::Item>& items) {
  std::vector<directory::Member> members;
  members.reserve(items.size());
  for (const v1::LeaveRequest::Item& item : items) {
    members.push_back({.name = item.name(), .address = {.incarnation = item.incarnation()}});
  }
  return members;
}

v1::WatchResponse UpdatePages::Next() {
  const size_t end = std::min(next_ + kMaxPageSize, update_->changes.size());
  const bool last = end == update_->changes.size();
  v1::WatchResponse page;
  page.set_snapshot_begin(update_->snapshot && next_ == 0);
  page.set_snapshot_end(update_->snapshot && last);
  *page.mutable_cursor() = ToProto(update_->cursor);
  for (; next_ < end; ++next_) {
    const Change& change = update_->changes[next_];
    ChangeProto& proto = *page.add_changes();
    proto.set_kind(change.kind == Change::Kind::kJoined ? ChangeProto::KIND_JOINED
                                                        : ChangeProto::KIND_LEFT);
    *proto.mutable_member() = ToProto(change.member);
    proto.set_lapsed(change.expired);
  }
  if (last) update_ = nullptr;
  return page;
}

absl::Status AppendPage(const v1::WatchResponse& page, directory::Update& update) {
  update.snapshot |= page.snapshot_begin();
  update.cursor = {page.cursor().epoch(), page.cursor().revision()};
  for (const ChangeProto& proto : page.changes()) {
    Change& change = update.changes.emplace_back();
    if (proto.kind() == ChangeProto::KIND_LEFT) change.kind = Change::Kind::kLeft;
    change.expired = proto.lapsed();
    RDMAD_ASSIGN_OR_RETURN(change.member, FromProto(proto.member()));
  }
  return absl::OkStatus();
}

absl::Status ValidatePageToken(const std::string& token) {
  if (token.empty() || directory::ValidateKey(token).ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "page token ", Quote(token), " is not valid; pass the last response's next_page_token"));
}

}  // namespace rdmad::rpc
