#include "common/tls/server_check.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/tls/identity.h"
#include "common/tls/x509.h"

namespace rdmad::tls {

absl::Status CheckServer(const HostPort& where, const std::string& pem, Server server) {
  const std::string who = "the server at " + ToString(where);
  RDMAD_ASSIGN_OR_RETURN(const auto chain, ParseCertificates("the certificate of " + who, pem));
  if (server == Server::kDaemon) {
    const absl::StatusOr<Identity> identity = ReadIdentity(pem);
    if (!identity.ok()) {
      return absl::PermissionDeniedError(
          absl::StrCat(who, " is not known to be a daemon: ", identity.status().message()));
    }
    if (identity->role == Role::kClient) {
      return absl::PermissionDeniedError(
          absl::StrCat(who, " has the certificate of ", Quote(identity->name),
                       ", whose role is client; issue a daemon's with `--role node`"));
    }
  }
  if (IsForHost(*chain[0], where.host)) return absl::OkStatus();
  const std::vector<std::string> hosts = Hosts(*chain[0]);
  return absl::UnauthenticatedError(absl::StrCat(
      who, " has a certificate for ", hosts.empty() ? "no host" : Quote(absl::StrJoin(hosts, ", ")),
      ", not for the host name ", Quote(where.host), "; ",
      hosts.empty() ? "" : "connect by a name that it has, or ", "issue it again with `--host ",
      where.host, "`"));
}

}  // namespace rdmad::tls
