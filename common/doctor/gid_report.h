#pragma once

#include "common/address/gid_choice.h"
#include "rdmad/v1/admin.pb.h"

namespace rdmad::doctor {

// Adds why each GID won or lost, and the warnings, as `devices --explain` shows them.
inline void AddVerdicts(const GidChoice& choice, v1::Device& device) {
  for (const GidVerdict& verdict : choice.verdicts) {
    v1::Device::Gid& gid = *device.add_gids();
    gid.set_index(verdict.entry.index);
    gid.set_gid(ToString(verdict.entry.gid));
    gid.set_protocol(static_cast<v1::Protocol>(verdict.entry.protocol));
    gid.set_netdev(verdict.entry.netdev);
    gid.set_chosen(verdict.chosen);
    gid.set_reason(verdict.reason);
  }
  for (const std::string& warning : choice.warnings) device.add_warnings(warning);
}

}  // namespace rdmad::doctor
