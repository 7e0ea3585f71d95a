#include "server/rpc/support/identify.h"

#include <grpc/grpc_security_constants.h>

#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"

namespace rdmad::rpc {
namespace {

// Parsing a certificate takes longer than most calls do.
class IdentityCache {
 public:
  absl::StatusOr<tls::Identity> Read(absl::string_view pem) {
    constexpr size_t kMaxEntries = 16'384;
    std::unique_lock lock(mutex_);
    if (const auto found = entries_.find(pem); found != entries_.end()) return found->second;
    lock.unlock();
    RDMAD_ASSIGN_OR_RETURN(tls::Identity identity, tls::ReadIdentity({pem.data(), pem.size()}));
    lock.lock();
    if (entries_.size() == kMaxEntries) entries_.clear();
    entries_.try_emplace(pem, identity);
    return identity;
  }

 private:
  std::mutex mutex_;
  absl::flat_hash_map<std::string, tls::Identity> entries_;
};

}  // namespace

absl::StatusOr<access::Principal> IdentifyByConnection(const grpc::ServerContextBase& context) {
  if (context.peer().starts_with("unix:")) return access::Principal{.role = tls::Role::kAdmin};
  const std::shared_ptr<const grpc::AuthContext> auth = context.auth_context();
  std::vector<grpc::string_ref> pems;
  if (auth != nullptr) pems = auth->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
  if (pems.empty()) {
    return absl::UnauthenticatedError("the connection has no certificate; connect with --tls-dir");
  }
  static IdentityCache& cache = *new IdentityCache;
  RDMAD_ASSIGN_OR_RETURN(const tls::Identity identity,
                         cache.Read({pems.front().data(), pems.front().size()}));
  return access::Principal{
      .role = identity.role, .certificate = identity.name, .expires = identity.expires};
}

absl::Status CheckNotExpired(const access::Principal& principal) {
  if (absl::Now() < principal.valid_until()) return absl::OkStatus();
  return absl::UnauthenticatedError(absl::StrCat(
      ToString(principal), " expired at ",
      absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", principal.valid_until(), absl::UTCTimeZone()),
      "; renew it with `rdmactl cert issue`, and connect again"));
}

}  // namespace rdmad::rpc
