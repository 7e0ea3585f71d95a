#include "common/tls/files.h"

#include <sys/stat.h>

#include "absl/strings/str_replace.h"
#include "tests/unit/tls/cluster.h"

namespace rdmad::tls {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(Files, AreReadHoweverTheyWereSaved) {
  Files clean = TestAuthority().Issue(Role::kNode);
  clean.authorities += TestAuthority().pem();
  using Change = std::string (*)(const std::string&);
  for (const Change change : std::initializer_list<Change>{
           [](const std::string& pem) {
             return absl::StrReplaceAll(pem, {{"\n", "\r\n"}});
           },
           [](const std::string& pem) {
             return absl::StrReplaceAll(pem, {{"\n", "\n\n    "}});
           },
           [](const std::string& pem) {
             return absl::StrReplaceAll(pem, {{"-\n-", "--"}});
           },
           [](const std::string& pem) { return "Bag Attributes\n  friendlyName: x\n" + pem; },
           [](const std::string& pem) { return pem.substr(0, pem.size() - 1); },
           [](const std::string& pem) {
             return absl::StrReplaceAll(pem, {{"-----BEGIN", "\xEF\xBB\xBF-----BEGIN"}});
           }}) {
    const TestDirectory directory(
        {change(clean.authorities), change(clean.chain), change(clean.key)});
    const absl::StatusOr<Files> loaded = LoadFiles(directory.path());
    ASSERT_TRUE(loaded.ok()) << loaded.status();
    EXPECT_TRUE(*loaded == clean) << change(clean.authorities);
  }
}

TEST(Files, APipeOrAHugeFileIsRefused) {
  const TestDirectory directory(TestAuthority().Issue(Role::kNode));
  const std::string key = directory.path() + kKeyFile;
  std::filesystem::resize_file(key, 1 << 30);
  EXPECT_THAT(Said(LoadFiles(directory.path()).status()), HasSubstr("1 MiB"));
  std::filesystem::remove(key);
  ASSERT_EQ(mkfifo(key.c_str(), S_IRWXU), 0);
  EXPECT_THAT(Said(LoadFiles(directory.path()).status()), HasSubstr("not a regular file"));
}

TEST(WatchedFiles, KeepTheLastGoodOnesAndSayWhy) {
  const TestAuthority authority;
  const Files first = authority.Issue(Role::kNode);
  const Files second = authority.Issue(Role::kNode);
  const TestDirectory directory(first);
  WatchedFiles watched(directory.path(), first);
  const auto expect_problem = [&](const char* file, const char* cause) {
    EXPECT_TRUE(watched.Current() == first);
    EXPECT_THAT(Said(watched.Problem()), AllOf(HasSubstr(file), HasSubstr(cause)));
    directory.Put(first);
    EXPECT_TRUE(watched.Problem().ok());
  };
  directory.Put(kKeyFile, second.key);
  expect_problem("tls.key", "does not match");
  directory.Put(kKeyFile, "");
  expect_problem("tls.key", "no whole PEM private key");
  directory.Put(kChainFile, second.key);
  expect_problem("tls.crt", "no PEM certificate");
  directory.Put(kAuthoritiesFile, first.authorities + first.authorities.substr(0, 200));
  expect_problem("ca.crt", "cut short");
  std::filesystem::remove(directory.path() + kAuthoritiesFile);
  expect_problem("ca.crt", "No such file");
  directory.Put(authority.Issue(Role::kNode, "localhost", -absl::Minutes(1)));
  expect_problem("tls.crt", "expired");

  directory.Put(second);
  EXPECT_TRUE(watched.Current() == second);
}

TEST(WatchedFiles, FollowASwapOfLinksAsKubernetesMakesIt) {
  const TestAuthority authority;
  const Files renewed = authority.Issue(Role::kNode);
  const TestDirectory before(authority.Issue(Role::kNode));
  const TestDirectory after(renewed);
  const TestDirectory mount({});
  std::filesystem::create_symlink(before.path(), mount.path() + "/..data");
  for (const std::string file : {kAuthoritiesFile, kChainFile, kKeyFile}) {
    std::filesystem::remove(mount.path() + file);
    std::filesystem::create_symlink("..data" + file, mount.path() + file);
  }
  WatchedFiles watched(mount.path(), LoadFiles(mount.path()).value());
  EXPECT_FALSE(watched.Current() == renewed);
  std::filesystem::create_symlink(after.path(), mount.path() + "/..data_tmp");
  std::filesystem::rename(mount.path() + "/..data_tmp", mount.path() + "/..data");
  EXPECT_TRUE(watched.Current() == renewed);
}

}  // namespace
}  // namespace rdmad::tls
