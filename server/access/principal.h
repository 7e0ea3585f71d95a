#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>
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
  // If set, the latest expiry that its session has shown, in seconds since 1970. See Renewals.
  std::shared_ptr<const std::atomic<int64_t>> renewed_until;

  absl::Time valid_until() const {
    return renewed_until ? std::max(expires, absl::FromUnixSeconds(*renewed_until)) : expires;
  }
  void Carry(auto& archive) {
    archive(role, uid, certificate);
    const absl::Time until = archive.Value(valid_until());
    if (archive.loading()) expires = until;
  }

  bool admin() const { return role == tls::Role::kAdmin; }
  bool node() const { return role == tls::Role::kNode; }
};

// As in "uid 1000" or "client certificate front-1".
inline std::string ToString(const Principal& principal) {
  if (principal.uid) return "uid " + std::to_string(*principal.uid);
  if (principal.certificate.empty()) return "admin.sock";
  return tls::ToString(principal.role) + " certificate " + principal.certificate;
}

inline bool CanReachAdminSocket(uid_t uid) { return uid == 0 || uid == geteuid(); }

// As a rule would name it.
inline std::string PatternOf(const Principal& principal) {
  return principal.uid ? "uid:" + std::to_string(*principal.uid) : "cert:" + principal.certificate;
}

// All admins are one owner, which is empty. A user is the same owner on every socket.
inline std::string OwnerOf(const Principal& principal) {
  const bool admin = principal.admin() || (principal.uid && CanReachAdminSocket(*principal.uid));
  return admin ? "" : PatternOf(principal);
}

// The name under which its quotas are kept.
inline std::string AccountOf(const Principal& principal) {
  if (principal.uid) return ToString(principal);
  return principal.certificate.empty() ? "admin.sock" : "certificate " + principal.certificate;
}

}  // namespace rdmad::access
