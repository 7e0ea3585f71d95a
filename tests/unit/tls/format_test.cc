// tests/data/certificates was written by the first release that had certificates. Every later one
// must read it, so add samples and never replace these.
#include "common/tls/format.h"

#include <gmock/gmock.h>

#include <map>

#include "absl/time/civil_time.h"
#include "absl/time/clock.h"

namespace rdmad::tls {
namespace {

using testing::ElementsAre;

std::string SamplePem(const std::string& name) {
  return ReadPemFile(RDMAD_TEST_DATA "/certificates/" + name + ".crt").value();
}

Certificate Sample(const std::string& name) {
  return std::move(ParseCertificates(name, SamplePem(name)).value().front());
}

// The extensions by name. Those that identify a key differ each time, so they are left blank.
std::map<std::string, std::string> Shape(const X509& certificate) {
  std::map<std::string, std::string> shape;
  for (int i = 0; i < X509_get_ext_count(&certificate); ++i) {
    X509_EXTENSION* extension = X509_get_ext(&certificate, i);
    const int nid = OBJ_obj2nid(X509_EXTENSION_get_object(extension));
    std::string& value = shape[OBJ_nid2sn(nid)];
    if (nid == NID_subject_key_identifier || nid == NID_authority_key_identifier) continue;
    const ASN1_OCTET_STRING* data = X509_EXTENSION_get_data(extension);
    value.assign(data->data, data->data + data->length);
    if (X509_EXTENSION_get_critical(extension) != 0) value += " critical";
  }
  shape["signature"] = OBJ_nid2sn(X509_get_signature_nid(&certificate));
  return shape;
}

struct SampleLeaf {
  Role role;
  std::string name;
  std::vector<std::string> hosts;
};

std::vector<SampleLeaf> SampleLeaves() {
  return {{Role::kNode, "node1", {"node1.example", "127.0.0.1", "::1"}},
          {Role::kAdmin, "alice@example", {}},
          {Role::kClient, "shop", {}}};
}

TEST(Format, StoredCertificatesKeepTheirMeaning) {
  const Certificate authority = Sample("ca");
  for (const SampleLeaf& leaf : SampleLeaves()) {
    const Identity identity = ReadIdentity(SamplePem(ToString(leaf.role))).value();
    EXPECT_EQ(identity.name, leaf.name);
    EXPECT_EQ(identity.role, leaf.role);
    EXPECT_EQ(absl::ToCivilDay(identity.expires, absl::UTCTimeZone()),
              absl::CivilDay(2027, 12, 31));
    const Certificate certificate = Sample(ToString(leaf.role));
    EXPECT_EQ(Hosts(*certificate), leaf.hosts);
    for (const std::string& host : leaf.hosts) EXPECT_TRUE(IsForHost(*certificate, host)) << host;
    EXPECT_FALSE(IsForHost(*certificate, leaf.name));
    EXPECT_EQ(X509_verify(certificate.get(), X509_get0_pubkey(authority.get())), 1);
    EXPECT_EQ(X509_check_purpose(certificate.get(), X509_PURPOSE_SSL_SERVER, 0) == 1,
              leaf.role != Role::kClient);
  }
  EXPECT_TRUE(absl::IsPermissionDenied(ReadIdentity(SamplePem("ca")).status()));
}

TEST(Format, NewCertificatesAreLikeTheStoredOnes) {
  const absl::Time expires = absl::Now() + absl::Hours(1);
  const KeyPair authority = MakeAuthority(expires).value();
  EXPECT_EQ(Shape(*authority.certificate), Shape(*Sample("ca")));
  for (const SampleLeaf& leaf : SampleLeaves()) {
    const KeyPair made = MakeLeaf(authority, {leaf.name, leaf.role, expires}, leaf.hosts).value();
    const Certificate stored = Sample(ToString(leaf.role));
    EXPECT_EQ(Shape(*made.certificate), Shape(*stored));
    EXPECT_EQ(NameText(X509_get_subject_name(made.certificate.get())),
              NameText(X509_get_subject_name(stored.get())));
    EXPECT_LE(ValidFrom(*made.certificate), absl::Now() - absl::Hours(1));
  }
}

TEST(Format, TheLongestNameFits) {
  const absl::Time expires = absl::Now() + absl::Hours(1);
  const std::string name(128, 'n');
  const KeyPair made =
      MakeLeaf(MakeAuthority(expires).value(), {name, Role::kNode, expires}, {"*.example"}).value();
  EXPECT_EQ(ReadIdentity(ToPem(*made.certificate)).value().name, name);
  EXPECT_THAT(Hosts(*made.certificate), ElementsAre("*.example"));
}

}  // namespace
}  // namespace rdmad::tls
