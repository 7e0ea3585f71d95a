#include "server/certificates.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::server {

absl::StatusOr<std::shared_ptr<tls::WatchedFiles>> WatchTlsDirectory(const std::string& folder) {
  absl::StatusOr<tls::Files> files = tls::LoadFiles(folder);
  if (!files.ok()) return absl::FailedPreconditionError(files.status().message());
  return std::make_shared<tls::WatchedFiles>(folder, *std::move(files));
}

absl::StatusOr<tls::Identity> DaemonIdentity(tls::WatchedFiles& files) {
  const std::string start = "--tls-dir " + Quote(files.directory());
  absl::StatusOr<tls::Identity> identity = tls::ReadIdentity(files.Current().chain);
  if (!identity.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(start, ": ", identity.status().message(),
                     " (one that is only for etcd goes in --etcd-tls-dir)"));
  }
  if (identity->role != tls::Role::kClient) return identity;
  return absl::FailedPreconditionError(
      start +
      " holds a certificate of the client role, which a daemon cannot use; issue one with "
      "`rdmactl cert issue --role node`");
}

absl::Status CheckCertifiedName(const tls::Identity& identity, const std::string& node) {
  if (identity.role != tls::Role::kNode || identity.name == node) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the certificate is for node ", Quote(identity.name), ", so the directory would refuse ",
      Quote(node), "; leave --node out, or issue a certificate under that name"));
}

std::string FormatExpiry(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", time, absl::UTCTimeZone());
}

CertificateMonitor::CertificateMonitor(std::shared_ptr<tls::WatchedFiles> files, Demands demands)
    : files_(std::move(files)), demands_(std::move(demands)), last_files_(files_->Current()) {}

absl::Status CertificateMonitor::Problem() const {
  RDMAD_RETURN_IF_ERROR(files_->Problem());
  if (!demands_.daemon_role) return absl::OkStatus();
  RDMAD_ASSIGN_OR_RETURN(const tls::Identity identity, DaemonIdentity(*files_));
  return demands_.node ? CheckCertifiedName(identity, *demands_.node) : absl::OkStatus();
}

void CertificateMonitor::Poll() {
  constexpr absl::Duration kExpiryNotice = absl::Hours(7 * 24);
  const std::string folder = Quote(files_->directory());
  tls::Files files = files_->Current();
  const bool reloaded = files != last_files_;
  if (reloaded) {
    spdlog::info("reloaded the certificate in {}; it expires at {}", folder,
                 FormatExpiry(files.expires));
    last_files_ = std::move(files);
    warned_of_expiry_ = false;
  }
  if (const absl::Status problem = Problem(); problem != last_problem_) {
    last_problem_ = problem;
    if (!problem.ok()) spdlog::warn("{}", std::string(problem.message()));
    if (problem.ok() && !reloaded) spdlog::info("the files in {} can be used again", folder);
  }
  if (last_files_.expires - absl::Now() < kExpiryNotice &&
      !std::exchange(warned_of_expiry_, true)) {
    spdlog::warn("the certificate in {} expires at {}; replace its files, which needs no restart",
                 folder, FormatExpiry(last_files_.expires));
  }
}

}  // namespace rdmad::server
