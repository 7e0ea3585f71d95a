#include "common/tls/x509.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <sys/stat.h>

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/descriptor.h"
#include "common/os/errors.h"

namespace rdmad::tls {
namespace {

using Bio = Owned<BIO, BIO_free>;

constexpr size_t kMaxPemBytes = 1 << 20;

// Editors add byte order marks, which `cat` then moves to any line; and YAML adds indentation.
Bio OpenPem(std::string_view pem) {
  Bio bio(BIO_new(BIO_s_mem()));
  const std::string text =
      absl::StrReplaceAll(std::string(pem), {{"\xEF\xBB\xBF", ""}, {"----------", "-----\n-----"}});
  for (absl::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    line = absl::StripAsciiWhitespace(line);
    if (line.empty()) continue;
    BIO_write(bio.get(), line.data(), static_cast<int>(line.size()));
    BIO_puts(bio.get(), "\n");
  }
  return bio;
}

template <typename Write>
std::string Written(Write write) {
  const Bio bio(BIO_new(BIO_s_mem()));
  write(bio.get());
  std::string text(BIO_ctrl_pending(bio.get()), '\0');
  BIO_read(bio.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

// Stands in for OpenSSL's prompt.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

absl::Time ToTime(const ASN1_TIME* time) {
  tm parts{};
  if (ASN1_TIME_to_tm(time, &parts) != 1) return absl::UnixEpoch();
  return absl::FromTM(parts, absl::UTCTimeZone());
}

}  // namespace

std::string TakeOpenSslError() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

absl::StatusOr<std::string> ReadPemFile(const std::string& path) {
  // Without O_NONBLOCK, a pipe in its place would block for ever.
  const os::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts {};
  if (!file.valid() || fstat(file.get(), &facts) != 0) {
    return os::LastError("cannot read " + Quote(path));
  }
  if (!S_ISREG(facts.st_mode) || static_cast<size_t>(facts.st_size) > kMaxPemBytes) {
    return absl::InvalidArgumentError(Quote(path) + " is not a regular file of at most 1 MiB");
  }
  std::string text(facts.st_size, '\0');
  const ssize_t size = TEMP_FAILURE_RETRY(read(file.get(), text.data(), text.size()));
  if (size < 0) return os::LastError("cannot read " + Quote(path));
  text.resize(size);
  return text;
}

absl::StatusOr<std::vector<Certificate>> ParseCertificates(const std::string& what,
                                                           std::string_view pem) {
  const Bio bio = OpenPem(pem);
  std::vector<Certificate> certificates;
  ERR_clear_error();
  while (Certificate next{PEM_read_bio_X509_AUX(bio.get(), nullptr, NoPassphrase, nullptr)}) {
    certificates.push_back(std::move(next));
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  const std::string reason = TakeOpenSslError();
  if (!at_end) {
    return absl::InvalidArgumentError(
        absl::StrCat(what, " is damaged or cut short (", reason, "); copy it again"));
  }
  if (certificates.empty()) {
    return absl::InvalidArgumentError(
        what +
        " holds no PEM certificate; it needs a \"-----BEGIN CERTIFICATE-----\" block in ASCII, so "
        "convert DER with `openssl x509 -inform der`, and base64 with `base64 -d`");
  }
  return certificates;
}

absl::StatusOr<Key> ParseKey(const std::string& what, std::string_view pem) {
  Key key(PEM_read_bio_PrivateKey(OpenPem(pem).get(), nullptr, NoPassphrase, nullptr));
  ERR_clear_error();
  if (key) return key;
  if (pem.find("ENCRYPTED") != std::string_view::npos) {
    return absl::InvalidArgumentError(
        what + " is encrypted; remove its passphrase with `openssl pkey -in OLD -out NEW`");
  }
  return absl::InvalidArgumentError(
      what + " holds no whole PEM private key; copy it again, or convert it with `openssl pkey`");
}

std::string ToPem(const X509& certificate) {
  return Written([&](BIO* bio) { PEM_write_bio_X509(bio, &certificate); });
}

std::string ToPem(const std::vector<Certificate>& certificates) {
  std::string pem;
  for (const Certificate& certificate : certificates) pem += ToPem(*certificate);
  return pem;
}

std::string ToPem(const EVP_PKEY& key) {
  return Written([&](BIO* bio) {
    PEM_write_bio_PrivateKey(bio, &key, nullptr, nullptr, 0, nullptr, nullptr);
  });
}

absl::Time ValidFrom(const X509& certificate) { return ToTime(X509_get0_notBefore(&certificate)); }
absl::Time ValidUntil(const X509& certificate) { return ToTime(X509_get0_notAfter(&certificate)); }

std::vector<std::string> Attributes(const X509_NAME* name, int nid) {
  std::vector<std::string> values;
  for (int at = -1; (at = X509_NAME_get_index_by_NID(name, nid, at)) >= 0;) {
    const ASN1_STRING* value = X509_NAME_ENTRY_get_data(X509_NAME_get_entry(name, at));
    values.push_back(
        Written([&](BIO* bio) { ASN1_STRING_print_ex(bio, value, ASN1_STRFLGS_UTF8_CONVERT); }));
  }
  return values;
}

std::string NameText(const X509_NAME* name) {
  return Written([&](BIO* bio) { X509_NAME_print_ex(bio, name, 0, XN_FLAG_RFC2253); });
}

std::vector<std::string> Hosts(const X509& certificate) {
  const Owned<GENERAL_NAMES, GENERAL_NAMES_free> names(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)));
  std::vector<std::string> hosts;
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    int type = 0;
    const void* value = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names.get(), i), &type);
    if (type != GEN_DNS && type != GEN_IPADD) continue;
    const unsigned char* bytes = ASN1_STRING_get0_data(static_cast<const ASN1_STRING*>(value));
    const int size = ASN1_STRING_length(static_cast<const ASN1_STRING*>(value));
    if (type == GEN_DNS) {
      hosts.emplace_back(bytes, bytes + size);
    } else if (size == sizeof(in_addr) || size == sizeof(in6_addr)) {
      std::array<char, INET6_ADDRSTRLEN> text{};
      hosts.emplace_back(
          inet_ntop(size == sizeof(in_addr) ? AF_INET : AF_INET6, bytes, text.data(), text.size()));
    }
  }
  return hosts;
}

bool IsForHost(X509& certificate, const std::string& host) {
  constexpr int kNotAnAddress = -2;
  int match = X509_check_ip_asc(&certificate, host.c_str(), 0);
  if (match == kNotAnAddress) {
    match = X509_check_host(
        &certificate, host.data(), host.size() - (absl::EndsWith(host, ".") ? 1 : 0),
        X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, nullptr);
  }
  ERR_clear_error();
  return match == 1;
}

absl::StatusOr<SslContext> NewSslContext(const Files& files) {
  RDMAD_ASSIGN_OR_RETURN(const auto authorities, ParseCertificates("ca.crt", files.authorities));
  RDMAD_ASSIGN_OR_RETURN(const auto chain, ParseCertificates("tls.crt", files.chain));
  RDMAD_ASSIGN_OR_RETURN(const Key key, ParseKey("tls.key", files.key));
  SslContext context(SSL_CTX_new(TLS_client_method()));
  bool ok = context && SSL_CTX_use_certificate(context.get(), chain[0].get()) == 1 &&
            SSL_CTX_use_PrivateKey(context.get(), key.get()) == 1;
  for (size_t i = 1; ok && i < chain.size(); ++i) {
    ok = SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1;
  }
  if (!ok) return absl::InvalidArgumentError(TakeOpenSslError());
  X509_STORE* store = SSL_CTX_get_cert_store(context.get());
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);  // ca.crt may hold an intermediate.
  for (const Certificate& authority : authorities) X509_STORE_add_cert(store, authority.get());
  return context;
}

int VerifyOwnCertificate(SSL_CTX& context, int purpose) {
  STACK_OF(X509)* intermediates = nullptr;
  SSL_CTX_get0_chain_certs(&context, &intermediates);
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(&context),
                      SSL_CTX_get0_certificate(&context), intermediates);
  X509_STORE_CTX_set_purpose(check.get(), purpose);
  X509_verify_cert(check.get());
  ERR_clear_error();
  return X509_STORE_CTX_get_error(check.get());
}

}  // namespace rdmad::tls
