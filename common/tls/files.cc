#include "common/tls/files.h"

#include <openssl/err.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/tls/words.h"
#include "common/tls/x509.h"

namespace rdmad::tls {
namespace {

using Texts = std::array<std::string, 3>;  // The authorities, the chain and the key.

absl::StatusOr<Texts> ReadTexts(const std::string& directory) {
  Texts texts;
  size_t next = 0;
  for (const char* name : {kAuthoritiesFile, kChainFile, kKeyFile}) {
    absl::StatusOr<std::string> text = ReadPemFile(directory + name);
    if (!text.ok()) {
      return absl::Status(
          text.status().code(),
          absl::StrCat(text.status().message(),
                       absl::IsPermissionDenied(text.status())
                           ? "; run as the file's owner, or give it to this user with chown"
                           : "; a TLS directory holds ca.crt, tls.crt and tls.key, as `rdmactl "
                             "cert issue --out` makes it"));
    }
    texts[next++] = *std::move(text);
  }
  return texts;
}

// Lowers `until` to the next time at which the answer changes.
absl::Status CheckDates(const std::string& what, const X509& certificate, absl::Time& until) {
  const absl::Time now = absl::Now();
  if (now < ValidFrom(certificate)) {
    until = std::min(until, ValidFrom(certificate));
    return absl::FailedPreconditionError(
        absl::StrCat(what, " is not valid before ", TimeText(ValidFrom(certificate)),
                     ", and it is ", TimeText(now), "; check this host's clock and the issuer's"));
  }
  if (now >= ValidUntil(certificate)) {
    return absl::FailedPreconditionError(
        absl::StrCat(what, " expired at ", TimeText(ValidUntil(certificate)),
                     "; renew it with `rdmactl cert issue` or your own issuer"));
  }
  until = std::min(until, ValidUntil(certificate));
  return absl::OkStatus();
}

// The result is written anew, so that gRPC reads exactly what was checked here.
absl::StatusOr<Files> ParseTexts(const std::string& directory, const Texts& texts,
                                 absl::Time& until) {
  const std::string chain_path = Quote(directory + kChainFile);
  const std::string key_path = Quote(directory + kKeyFile);
  RDMAD_ASSIGN_OR_RETURN(const auto authorities,
                         ParseCertificates(Quote(directory + kAuthoritiesFile), texts[0]));
  RDMAD_ASSIGN_OR_RETURN(const auto chain, ParseCertificates(chain_path, texts[1]));
  RDMAD_ASSIGN_OR_RETURN(const Key key, ParseKey(key_path, texts[2]));
  if (X509_check_private_key(chain[0].get(), key.get()) != 1) {
    ERR_clear_error();
    return absl::FailedPreconditionError(
        absl::StrCat("the key ", key_path, " does not match the first certificate in ", chain_path,
                     "; replace both together, and put intermediates after the certificate"));
  }
  Files files{ToPem(authorities), ToPem(chain), ToPem(*key), absl::InfiniteFuture()};
  for (const Certificate& certificate : chain) {
    const char* which = certificate == chain[0] ? "the certificate " : "an intermediate in ";
    RDMAD_RETURN_IF_ERROR(CheckDates(which + chain_path, *certificate, until));
    files.expires = std::min(files.expires, ValidUntil(*certificate));
  }
  if (const auto context = NewSslContext(files); !context.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "OpenSSL refuses the certificate ", chain_path, ": ", context.status().message(),
        "; issue it with SHA-256, and a P-256 key or RSA of at least 2048 bits"));
  }
  return files;
}

}  // namespace

absl::StatusOr<Files> LoadFiles(const std::string& directory) {
  RDMAD_ASSIGN_OR_RETURN(const Texts texts, ReadTexts(directory));
  absl::Time until = absl::InfiniteFuture();
  return ParseTexts(directory, texts, until);
}

WatchedFiles::WatchedFiles(std::string directory, Files first)
    : directory_(std::move(directory)), files_(std::move(first)) {}

Files WatchedFiles::Current() {
  const std::lock_guard lock(mutex_);
  Refresh().IgnoreError();
  return files_;
}

absl::Status WatchedFiles::Problem() {
  const std::lock_guard lock(mutex_);
  return Refresh();
}

// Contents are compared, since a time stamp misses two changes within one tick.
absl::Status WatchedFiles::Refresh() {
  RDMAD_ASSIGN_OR_RETURN(Texts texts, ReadTexts(directory_));
  if (texts == texts_ && absl::Now() < verdict_until_) return verdict_;
  texts_ = std::move(texts);
  verdict_until_ = absl::InfiniteFuture();
  absl::StatusOr<Files> files = ParseTexts(directory_, texts_, verdict_until_);
  verdict_ = files.status();
  if (files.ok()) files_ = *std::move(files);
  return verdict_;
}

}  // namespace rdmad::tls
