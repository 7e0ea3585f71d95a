#include "common/tls/format.h"

#include <openssl/rand.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/tls/words.h"

namespace rdmad::tls {
namespace {

using Fields = std::vector<std::pair<int, std::string>>;  // By NID.

// It signs itself if there is no issuer.
absl::StatusOr<KeyPair> MakeKeyPair(const KeyPair* issuer, const Fields& subject,
                                    const Fields& extensions, absl::Time expires) {
  constexpr int kSerialBits = 127;
  KeyPair made{Certificate(X509_new()), Key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"))};
  const KeyPair& signer = issuer != nullptr ? *issuer : made;
  X509* x509 = made.certificate.get();
  const Owned<BIGNUM, BN_free> serial(BN_new());
  bool ok = made.key && X509_set_version(x509, X509_VERSION_3) &&
            BN_rand(serial.get(), kSerialBits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
            BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(x509)) &&
            ASN1_TIME_set(X509_getm_notBefore(x509), absl::ToTimeT(absl::Now() - kClockSkew)) &&
            ASN1_TIME_set(X509_getm_notAfter(x509), absl::ToTimeT(expires)) &&
            X509_set_pubkey(x509, made.key.get());
  for (const auto& [nid, value] : subject) {
    // Naming the type lifts OpenSSL's limit of 64 bytes, which a node's name may pass.
    ok = ok && X509_NAME_add_entry_by_NID(X509_get_subject_name(x509), nid, V_ASN1_UTF8STRING,
                                          reinterpret_cast<const unsigned char*>(value.c_str()), -1,
                                          -1, 0);
  }
  ok = ok && X509_set_issuer_name(x509, X509_get_subject_name(signer.certificate.get()));
  X509V3_CTX context{};
  X509V3_set_ctx(&context, signer.certificate.get(), x509, nullptr, nullptr, 0);
  for (const auto& [nid, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        ok ? X509V3_EXT_nconf_nid(nullptr, &context, nid, value.c_str()) : nullptr);
    ok = extension && X509_add_ext(x509, extension.get(), -1);
  }
  // The key chooses the digest: SHA-256, for all that take one.
  if (ok && X509_sign(x509, signer.key.get(), nullptr) > 0) return made;
  return absl::InternalError("OpenSSL cannot make the certificate: " + TakeOpenSslError());
}

}  // namespace

absl::StatusOr<KeyPair> MakeAuthority(absl::Time expires) {
  uint32_t tag = 0;  // Tells authorities apart in messages.
  if (RAND_bytes(reinterpret_cast<unsigned char*>(&tag), sizeof tag) != 1) {
    return absl::InternalError("OpenSSL has no random numbers: " + TakeOpenSslError());
  }
  return MakeKeyPair(
      nullptr,
      {{NID_commonName, absl::StrCat("rdmad authority ", absl::Hex(tag, absl::kZeroPad8))}},
      {{NID_basic_constraints, "critical,CA:TRUE"},
       {NID_key_usage, "critical,keyCertSign,cRLSign"},
       {NID_subject_key_identifier, "hash"}},
      expires);
}

absl::StatusOr<KeyPair> MakeLeaf(const KeyPair& authority, const Identity& identity,
                                 const std::vector<std::string>& hosts) {
  Fields extensions = {
      {NID_basic_constraints, "critical,CA:FALSE"},
      {NID_key_usage, "critical,digitalSignature"},
      {NID_ext_key_usage, identity.role == Role::kClient ? "clientAuth" : "clientAuth,serverAuth"},
      {NID_subject_key_identifier, "hash"},
      {NID_authority_key_identifier, "keyid,issuer"}};
  if (!hosts.empty()) {
    const auto alternative_name = [](std::string* out, const std::string& host) {
      absl::StrAppend(out, IsIpAddress(host) ? "IP:" : "DNS:", host);
    };
    extensions.emplace_back(NID_subject_alt_name, absl::StrJoin(hosts, ",", alternative_name));
  }
  return MakeKeyPair(
      &authority,
      {{NID_organizationalUnitName, RoleUnit(identity.role)}, {NID_commonName, identity.name}},
      extensions, identity.expires);
}

}  // namespace rdmad::tls
