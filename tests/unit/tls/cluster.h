// An authority in memory, and TLS directories on disk.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/time/clock.h"
#include "common/tls/format.h"

namespace rdmad::tls {

class TestAuthority {
 public:
  std::string pem() const { return ToPem(*pair_.certificate); }

  Files Issue(Role role, const std::string& host = "127.0.0.1",
              absl::Duration lifetime = absl::Hours(1)) const {
    return ToFiles(MakeLeaf(pair_, {"holder", role, absl::Now() + lifetime}, {host}).value());
  }

  // What another issuer could make: good for servers, with any organizational unit.
  Files IssueWithUnit(const char* unit) const {
    const KeyPair leaf =
        MakeLeaf(pair_, {"holder", Role::kNode, absl::Now() + absl::Hours(1)}, {"127.0.0.1"})
            .value();
    X509_NAME* subject = X509_get_subject_name(leaf.certificate.get());
    X509_NAME_ENTRY_free(X509_NAME_delete_entry(subject, 0));
    X509_NAME_add_entry_by_txt(subject, "OU", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>(unit), -1, -1, 0);
    X509_sign(leaf.certificate.get(), pair_.key.get(), nullptr);
    return ToFiles(leaf);
  }

 private:
  Files ToFiles(const KeyPair& leaf) const {
    return {pem(), ToPem(*leaf.certificate), ToPem(*leaf.key), ValidUntil(*leaf.certificate)};
  }

  KeyPair pair_ = MakeAuthority(absl::Now() + absl::Hours(2)).value();
};

class TestDirectory {
 public:
  explicit TestDirectory(const Files& files) {
    EXPECT_NE(mkdtemp(path_.data()), nullptr);
    Put(files);
  }
  ~TestDirectory() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }

  void Put(const char* file, const std::string& text) const { std::ofstream(path_ + file) << text; }
  void Put(const Files& files) const {
    Put(kAuthoritiesFile, files.authorities);
    Put(kChainFile, files.chain);
    Put(kKeyFile, files.key);
  }

 private:
  std::string path_ = testing::TempDir() + "rdmad-tls-XXXXXX";
};

inline std::string Said(const absl::Status& status) { return std::string(status.message()); }

}  // namespace rdmad::tls
