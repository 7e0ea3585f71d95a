#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "common/tls/identity.h"

namespace rdmad::access {

// Who makes a call, as the kernel or a certificate's issuer vouches.
struct Principal {
  tls::Role role = tls::Role::kClient;
  std::optional<uid_t> uid;  // On client.sock.
  std::string certificate;   // Its name, over TCP.
  absl::Time expires = absl::InfiniteFuture();

  bool admin() const { return role == tls::Role::kAdmin; }
  bool node() const { return role == tls::Role::kNode; }
};

// As in "uid 1000" or "client certificate front-1".
inline std::string ToString(const Principal& principal) {
  if (principal.uid) return "uid " + std::to_string(*principal.uid);
  if (principal.certificate.empty()) return "admin.sock";
  return tls::ToString(principal.role) + " certificate " + principal.certificate;
}

// The name under which its quotas are kept.
inline std::string AccountOf(const Principal& principal) {
  if (principal.uid) return ToString(principal);
  return principal.certificate.empty() ? "admin.sock" : "certificate " + principal.certificate;
}

}  // namespace rdmad::access
