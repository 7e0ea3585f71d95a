#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "dataplane/device/verbs/verbs_device.h"

namespace rdmad::device {

struct Subnet {
  bool Contains(const Gid& gid) const {
    return gid.IsIpv4() == base.IsIpv4() && CommonPrefixBits(gid, base) >= bits;
  }

  Gid base;
  int bits = 0;  // Of a GID's 128.
};

struct SelectedDevice {
  std::string soft;    // An address or interface; empty for a verbs port.
  VerbsPort verbs;     // May be unusable.
  std::string netdev;  // Set if it was selected by interface.
  bool named = false;  // The operator asked for this very one, so it must open.
  std::string rail;
  std::optional<Subnet> subnet;  // If set, only the GIDs in it may be used.
  std::string spec;              // The value that matched it.

  std::string name() const;
};

inline constexpr char kRdmaDevices[] = "/sys/class/infiniband";
using AbsentDevices = std::vector<std::pair<std::string, absl::Status>>;

// Matches --device values against the host's `ports`. With none, takes them all; only a host that
// has no RDMA device gets the soft one, so that it never hides a broken adapter. A glob or a subnet
// takes the ports that no earlier value has. With `absent`, a value that matches nothing goes there
// with its error, and is no failure.
absl::StatusOr<std::vector<SelectedDevice>> SelectDevices(
    const std::vector<std::string>& specs, const std::vector<VerbsPort>& ports,
    const std::filesystem::path& sysfs = kRdmaDevices, AbsentDevices* absent = nullptr);

}  // namespace rdmad::device
