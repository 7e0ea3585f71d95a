// What rdmad's certificates contain. They stay on disk for years, so every later release must read
// what this one writes: docs/security.md states the format, and tests/unit/tls has samples.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/tls/identity.h"
#include "common/tls/x509.h"

namespace rdmad::tls {

// A certificate is valid from so long before it was made, for hosts whose clocks are behind.
inline constexpr absl::Duration kClockSkew = absl::Hours(1);

// The organizational unit that grants a role.
inline std::string RoleUnit(Role role) { return "rdmad-" + ToString(role); }

struct KeyPair {
  Certificate certificate;
  Key key;
};

absl::StatusOr<KeyPair> MakeAuthority(absl::Time expires);

// The name has passed ValidateName, and each host NormalHost, after any "*.".
absl::StatusOr<KeyPair> MakeLeaf(const KeyPair& authority, const Identity& identity,
                                 const std::vector<std::string>& hosts);

}  // namespace rdmad::tls
