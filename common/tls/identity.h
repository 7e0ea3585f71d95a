// Who a certificate says that its holder is.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace rdmad::tls {

enum class Role : uint8_t { kClient, kNode, kAdmin };

// "client", "node" or "admin".
std::string ToString(Role role);

struct Identity {
  std::string name;           // The subject's common name, which has passed ValidateName.
  Role role = Role::kClient;  // From its organizational unit, "rdmad-ROLE".
  absl::Time expires;
};

// Reads the first certificate of `pem`, and verifies nothing. PERMISSION_DENIED, with the remedy,
// if it does not have exactly one role and one valid name.
absl::StatusOr<Identity> ReadIdentity(std::string_view pem);

}  // namespace rdmad::tls
