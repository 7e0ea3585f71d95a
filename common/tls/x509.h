// What the files of this folder share in their use of OpenSSL.
#pragma once

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/tls/files.h"

namespace rdmad::tls {

template <auto kFree>
struct Free {
  void operator()(auto* object) const { kFree(object); }
};
template <typename Type, auto kFree>
using Owned = std::unique_ptr<Type, Free<kFree>>;

using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using SslContext = Owned<SSL_CTX, SSL_CTX_free>;

// Takes this thread's errors, which gRPC would otherwise mistake for its own, and words the first.
std::string TakeOpenSslError();

// A small regular file. The code of an error follows errno.
absl::StatusOr<std::string> ReadPemFile(const std::string& path);

// Text around the PEM blocks is passed over. `what` starts an error. There is at least one.
absl::StatusOr<std::vector<Certificate>> ParseCertificates(const std::string& what,
                                                           std::string_view pem);
absl::StatusOr<Key> ParseKey(const std::string& what, std::string_view pem);

std::string ToPem(const X509& certificate);
std::string ToPem(const std::vector<Certificate>& certificates);
std::string ToPem(const EVP_PKEY& key);

absl::Time ValidFrom(const X509& certificate);
absl::Time ValidUntil(const X509& certificate);

// The values of one attribute, such as NID_commonName.
std::vector<std::string> Attributes(const X509_NAME* name, int nid);
// As in RFC 2253, with all but printable ASCII escaped.
std::string NameText(const X509_NAME* name);

// Host names and addresses come from the alternative names only, never from the subject.
std::vector<std::string> Hosts(const X509& certificate);
bool IsForHost(X509& certificate, const std::string& host);

// A client's, which presents and trusts what gRPC would with these files.
absl::StatusOr<SslContext> NewSslContext(const Files& files);

// X509_V_OK, or why the context's own authorities would refuse its certificate. `purpose` is
// X509_PURPOSE_SSL_CLIENT or X509_PURPOSE_SSL_SERVER.
int VerifyOwnCertificate(SSL_CTX& context, int purpose);

}  // namespace rdmad::tls
