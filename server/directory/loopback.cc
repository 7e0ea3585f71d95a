#include "server/directory/loopback.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace rdmad::directory {
namespace {

bool IsLoopbackPort(const PortAddress& port) { return port.address.gid.IsLoopback(); }

bool MustWithhold(const Member& member, uint64_t host) {
  return member.host != host && HasLoopback(member);
}

}  // namespace

uint64_t ThisHost() {
  uint64_t boot_high = 0;
  uint64_t boot_low = 0;
  char dash = 0;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> std::hex >> boot_high >> dash >> boot_low;
  struct stat network_namespace {};
  stat("/proc/self/ns/net", &network_namespace);
  return (boot_high << 32 | boot_low << 16) ^ network_namespace.st_ino;
}

bool HasLoopback(const Member& member) {
  return member.address.gid.IsLoopback() ||
         std::any_of(member.ports.begin(), member.ports.end(), IsLoopbackPort);
}

void WithholdLoopback(Member& member, uint64_t host) {
  if (!MustWithhold(member, host)) return;
  std::erase_if(member.ports, IsLoopbackPort);
  if (!member.ports.empty()) {
    member.address = member.ports.front().address;
    return;
  }
  member.problem =
      absl::StrCat(Quote(member.name), " is on the loopback address ",
                   ToIpString(member.address.gid), " of another host; start the rdmad of node ",
                   Quote(member.node), " with --device soft:INTERFACE, or with an RDMA device");
  member.address.gid = {};
}

std::shared_ptr<const Update> WithholdLoopback(std::shared_ptr<const Update> update,
                                               uint64_t host) {
  if (std::none_of(update->changes.begin(), update->changes.end(),
                   [&](const Change& change) { return MustWithhold(change.member, host); })) {
    return update;
  }
  auto copy = std::make_shared<Update>(*update);
  for (Change& change : copy->changes) WithholdLoopback(change.member, host);
  return copy;
}

}  // namespace rdmad::directory
