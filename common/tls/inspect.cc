#include "common/tls/inspect.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/tls/authority.h"
#include "common/tls/x509.h"

namespace rdmad::tls {
namespace {

Summary Summarize(const X509& certificate) {
  return {NameText(X509_get_subject_name(&certificate)),
          NameText(X509_get_issuer_name(&certificate)), Hosts(certificate), ValidFrom(certificate),
          ValidUntil(certificate)};
}

absl::Status FindProblem(const std::string& directory) {
  RDMAD_ASSIGN_OR_RETURN(const Files files, LoadFiles(directory));
  RDMAD_RETURN_IF_ERROR(ReadIdentity(files.chain).status());
  RDMAD_ASSIGN_OR_RETURN(const SslContext context, NewSslContext(files));
  const int error = VerifyOwnCertificate(*context, X509_PURPOSE_SSL_CLIENT);
  if (error == X509_V_OK) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      Quote(directory + kChainFile), " does not verify against ca.crt (",
      X509_verify_cert_error_string(error), "); ",
      error == X509_V_ERR_INVALID_PURPOSE
          ? "issue it with the usage clientAuth too"
          : "have an authority of ca.crt issue it, or add any missing intermediate to tls.crt"));
}

}  // namespace

absl::StatusOr<Inspection> Inspect(const std::string& directory) {
  const std::string chain_path = directory + kChainFile;
  const std::string bundle_path = directory + kAuthoritiesFile;
  const absl::StatusOr<std::string> chain_text = ReadPemFile(chain_path);
  const absl::StatusOr<std::string> bundle_text = ReadPemFile(bundle_path);
  const bool is_authority = access((directory + kAuthorityKeyFile).c_str(), F_OK) == 0 &&
                            absl::IsNotFound(chain_text.status());
  Inspection inspection;
  if (!is_authority) {
    inspection.problem = FindProblem(directory);
    if (!chain_text.ok() || !bundle_text.ok()) RDMAD_RETURN_IF_ERROR(inspection.problem);
    RDMAD_RETURN_IF_ERROR(chain_text.status());
    RDMAD_ASSIGN_OR_RETURN(const auto chain, ParseCertificates(Quote(chain_path), *chain_text));
    inspection.certificate = Summarize(*chain[0]);
    if (const auto identity = ReadIdentity(*chain_text); identity.ok()) {
      inspection.identity = *identity;
    }
  }
  RDMAD_RETURN_IF_ERROR(bundle_text.status());
  RDMAD_ASSIGN_OR_RETURN(const auto bundle, ParseCertificates(Quote(bundle_path), *bundle_text));
  for (const Certificate& authority : bundle) {
    inspection.authorities.push_back(Summarize(*authority));
  }
  return inspection;
}

}  // namespace rdmad::tls
