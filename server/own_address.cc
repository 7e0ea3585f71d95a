#include "server/own_address.h"

#include <netdb.h>

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "dataplane/device/interfaces.h"
#include "server/rpc/directory_location.h"

namespace rdmad::server {
namespace {

// Empty if the name is unknown.
std::vector<Gid> AddressesOfHost(const std::string& host) {
  std::vector<Gid> addresses;
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, nullptr, &first) != 0) return addresses;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    if (const absl::StatusOr<Gid> gid = ParseGid(text.data()); gid.ok()) addresses.push_back(*gid);
  }
  freeaddrinfo(first);
  return addresses;
}

bool IsOnThisHost(const Gid& address) {
  const auto interfaces = device::ListInterfaceAddresses();
  return address.IsLoopback() ||
         (interfaces.ok() && std::any_of(interfaces->begin(), interfaces->end(),
                                         [&](const auto& each) { return each.gid == address; }));
}

}  // namespace

bool DirectoryIsOwnAddress(const Options& options) {
  if (!options.dials_directory || !options.listen) return false;
  const auto location = rpc::ParseDirectoryLocation(options.directory);
  if (!location.ok() || location->address.port != options.listen->port) return false;
  const std::string& server = location->address.host;
  const std::string& own = options.listen->host;
  const bool everywhere = own == "0.0.0.0" || own == "::";
  // Names come first, so that the server starts as such even while DNS is down.
  if (absl::EqualsIgnoreCase(server, everywhere ? options.node : own)) return true;
  const std::vector<Gid> targets = AddressesOfHost(server);
  if (everywhere) return std::any_of(targets.begin(), targets.end(), IsOnThisHost);
  const std::vector<Gid> bound = AddressesOfHost(own);
  return std::find_first_of(targets.begin(), targets.end(), bound.begin(), bound.end()) !=
         targets.end();
}

}  // namespace rdmad::server
