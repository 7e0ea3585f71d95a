// The daemon's own certificates: whether they suit it, and what it says when they change.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/tls/files.h"
#include "common/tls/identity.h"

namespace rdmad::server {

absl::StatusOr<std::shared_ptr<tls::WatchedFiles>> WatchTlsDirectory(const std::string& folder);

// Fails unless the certificate has the role of a node or an admin.
absl::StatusOr<tls::Identity> DaemonIdentity(tls::WatchedFiles& files);

// The directory server lets a node certificate register under its own name only.
absl::Status CheckCertifiedName(const tls::Identity& identity, const std::string& node);

// Follows one TLS directory for the log and for `rdmactl status`.
class CertificateMonitor {
 public:
  struct Demands {
    bool daemon_role = false;
    std::optional<std::string> node;  // For CheckCertifiedName.
  };

  CertificateMonitor(std::shared_ptr<tls::WatchedFiles> files, Demands demands);

  // Safe from any thread.
  const std::string& folder() const { return files_->directory(); }
  absl::Time Expires() const { return files_->Current().expires; }
  absl::Status Problem() const;

  // One thread only. Logs each reload, problem and coming expiry once.
  void Poll();

 private:
  const std::shared_ptr<tls::WatchedFiles> files_;
  const Demands demands_;
  tls::Files last_files_;
  absl::Status last_problem_;
  bool warned_of_expiry_ = false;
};

// As in RFC 3339.
std::string FormatExpiry(absl::Time time);

}  // namespace rdmad::server
