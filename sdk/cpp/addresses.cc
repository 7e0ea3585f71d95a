#include "rdmad/addresses.h"

#include <arpa/inet.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "proto/address_message.h"

namespace rdmad {

v1::Address ToMessage(const Address& address) { return AddressMessage(address); }

Address FromMessage(const v1::Address& message) {
  Address address{.protocol = static_cast<Protocol>(message.protocol()),
                  .lid = static_cast<uint16_t>(message.lid()),
                  .qpn = message.qpn(),
                  .qkey = message.qkey(),
                  .pkey = static_cast<uint16_t>(message.pkey()),
                  .service_level = static_cast<uint8_t>(message.sl()),
                  .mtu = message.mtu(),
                  .incarnation = message.incarnation()};
  inet_pton(AF_INET6, message.gid().c_str(), address.gid.bytes.data());
  return address;
}

absl::StatusOr<MemberPath> ParseMemberPath(std::string_view text) {
  const size_t slash = text.find('/');
  MemberPath path{.group = std::string(text.substr(0, slash))};
  RDMAD_RETURN_IF_ERROR(ValidateName("group name", path.group));
  if (slash != std::string_view::npos) {
    path.name = text.substr(slash + 1);
    RDMAD_RETURN_IF_ERROR(ValidateName("member name", path.name));
  }
  return path;
}

}  // namespace rdmad
