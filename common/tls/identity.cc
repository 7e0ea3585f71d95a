#include "common/tls/identity.h"

#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/tls/format.h"

namespace rdmad::tls {

std::string ToString(Role role) {
  if (role == Role::kAdmin) return "admin";
  return role == Role::kNode ? "node" : "client";
}

absl::StatusOr<Identity> ReadIdentity(std::string_view pem) {
  const auto certificates = ParseCertificates("the certificate", pem);
  if (!certificates.ok()) return absl::PermissionDeniedError(certificates.status().message());
  const X509& certificate = *certificates->front();
  const X509_NAME* subject = X509_get_subject_name(&certificate);
  const auto refuse = [&](const std::string& why) {
    return absl::PermissionDeniedError(
        absl::StrCat("the certificate of ", Quote(NameText(subject)), " ", why));
  };

  std::set<Role> roles;
  for (const std::string& unit : Attributes(subject, NID_organizationalUnitName)) {
    for (const Role role : {Role::kClient, Role::kNode, Role::kAdmin}) {
      if (absl::EqualsIgnoreCase(unit, RoleUnit(role))) roles.insert(role);
    }
  }
  if (roles.size() != 1) {
    return refuse(absl::StrCat(
        roles.empty() ? "has no role" : "has several roles",
        "; issue it with `rdmactl cert issue --role`, or with exactly one of the organizational "
        "units (OU) rdmad-admin, rdmad-node and rdmad-client"));
  }
  const std::vector<std::string> names = Attributes(subject, NID_commonName);
  if (names.size() != 1) {
    return refuse(absl::StrCat(names.empty() ? "has no name" : "has several names",
                               "; issue it with exactly one common name (CN)"));
  }
  if (const absl::Status valid = ValidateName("its common name", names[0]); !valid.ok()) {
    return refuse(absl::StrCat("cannot be used: ", valid.message()));
  }
  return Identity{names[0], *roles.begin(), ValidUntil(certificate)};
}

}  // namespace rdmad::tls
