#include "cli/ping_destination.h"

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "rdmad/addresses.h"

namespace rdmad::cli {
namespace {

// The node's responder at that GID, if it has one.
std::optional<Address> ResponderAt(const v1::Member& node, const Gid& gid) {
  const std::string wanted = ToString(gid);
  if (node.address().gid() == wanted) return FromMessage(node.address());
  for (const v1::Member::Port& port : node.ports()) {
    if (port.address().gid() != wanted && std::ranges::count(port.other_gids(), wanted) == 0)
      continue;
    Address responder = FromMessage(port.address());
    responder.gid = gid;
    return responder;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<PingDestination> ParsePingDestination(const Client& client,
                                                     const std::string& text) {
  const absl::StatusOr<Address> address = ParseLabelledAddress(text);
  if (!address.ok()) {
    if (ValidateName("node name", text).ok() || text.find_first_of(",= ") == std::string::npos)
      return PingDestination{text};
    return address.status();
  }
  if (address->qpn != 0) RDMAD_RETURN_IF_ERROR(ValidateDestination(*address));

  bool named = false;
  PingDestination found;
  v1::ListMembersRequest nodes;
  nodes.set_group("nodes");
  const absl::Status listed =
      client.ForEachPage(&v1::Directory::Stub::ListMembers, nodes, [&](const auto& page) {
        for (const v1::Member& node : page.members()) {
          named |= node.name() == text;
          const std::optional<Address> responder = ResponderAt(node, address->gid);
          if (responder && (address->qpn == 0 || address->qpn == responder->qpn))
            found = {node.name(), IsRcOnly(responder->qpn) ? std::nullopt : responder};
        }
      });
  if (named) return PingDestination{text};
  if (!found.node.empty()) return found;
  if (address->qpn != 0) return PingDestination{"", *address};  // Even with the directory away.
  RDMAD_RETURN_IF_ERROR(listed);
  return absl::NotFoundError(
      absl::StrCat("there is no node at ", Quote(text),
                   "; for a daemon with another directory, add the QPN that ",
                   "`rdmactl group show nodes` gives on its host, as in ", ToIpString(address->gid),
                   ",qpn=0x11"));
}

}  // namespace rdmad::cli
