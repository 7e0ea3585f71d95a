#include "server/config/config.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "server/config/text_file.h"

namespace rdmad::config {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Texts = std::map<std::string, std::vector<std::string>>;

constexpr char kGolden[] = RDMAD_TEST_DATA "/config/version-1.toml";

absl::StatusOr<Config> LoadText(const std::string& text) {
  const std::string path = testing::TempDir() + "rdmad-" + std::to_string(getpid()) + ".toml";
  std::ofstream(path, std::ios::binary) << text;
  absl::StatusOr<Config> config = Load(path);
  std::filesystem::remove(path);
  return config;
}

std::string ErrorOf(const std::string& text) {
  return std::string(LoadText(text).status().message());
}

Texts TextsOf(const Config& config) {
  Texts texts;
  for (const auto& [key, setting] : config.settings) texts[key] = setting.texts;
  return texts;
}

std::string Repeat(const std::string& text, size_t times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

TEST(Config, ReadsVersion1) {
  const Config config = Load(kGolden).value();
  EXPECT_EQ(TextsOf(config), (Texts{{"node", {"gpu-17"}},
                                    {"run_dir", {RDMAD_TEST_DATA "/config/run"}},
                                    {"devices", {"mlx5_0:1,rail=a", "netdev=eth1,rail=b"}},
                                    {"cpus", {"2,4"}},
                                    {"lease", {"2.5"}},
                                    {"spin", {"always"}},
                                    {"listen", {"0.0.0.0:7471"}},
                                    {"tls_dir", {"/etc/rdmad/tls"}},
                                    {"directory", {"etcd:https://etcd-1:2379,https://etcd-2:2379"}},
                                    {"etcd_prefix", {"/cluster-a/"}},
                                    {"etcd_tls_dir", {RDMAD_TEST_DATA "/config/../etcd"}}}));
  EXPECT_THAT(config.settings.at("lease").origin, HasSubstr("line 8, key \"lease\""));
  const access::GroupRule train{.name = "train-*",
                                .join = {{.uid = 1000}, {.uid = 0}},
                                .watch = {{.certificate = "front-*"}},
                                .nodes = {"gpu-??", "head"}};
  const access::GroupRule nodes{.name = "nodes", .watch = {access::CallerPattern()}};
  EXPECT_THAT(config.groups, ElementsAre(train, nodes, access::GroupRule{.name = "*"}));
}

TEST(Config, ReadsTheSameAsWindowsSavesIt) {
  std::ostringstream golden;
  golden << std::ifstream(kGolden).rdbuf();
  const Config plain = LoadText(golden.str()).value();
  const Config saved =
      LoadText("\xEF\xBB\xBF" + absl::StrReplaceAll(golden.str(), {{"\n", "\r\n"}})).value();
  EXPECT_EQ(TextsOf(saved), TextsOf(plain));
  EXPECT_EQ(saved.groups, plain.groups);
  EXPECT_THAT(ErrorOf(std::string("\xFF\xFEn\0o\0", 6)), HasSubstr("UTF-16"));
}

TEST(Config, TakesValuesAsPeopleTypeThem) {
  EXPECT_TRUE(LoadText("").value().settings.empty());
  const Config config = LoadText(R"(devices = " rxe0 "
                                    cpus = "2,4-5"
                                    spin = 1_000
                                    directory = "unix:a/admin.sock"
                                    groups = [{name = "g", join = " UID: 7"}])")
                            .value();
  EXPECT_EQ(TextsOf(config),
            (Texts{{"devices", {"rxe0"}},
                   {"cpus", {"2,4-5"}},
                   {"spin", {"1000"}},
                   {"directory", {"unix:" + testing::TempDir() + "a/admin.sock"}}}));
  EXPECT_THAT(config.groups.at(0).join, ElementsAre(access::CallerPattern{.uid = 7}));
}

TEST(Config, AnErrorNamesTheLineTheKeyAndTheRemedy) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"\ntls-dir = 'x'", "line 2, key \"tls-dir\"", "did you mean `tls_dir`"},
      {"Device = 'x'", "line 1, key \"Device\"", "did you mean `devices`"},
      {"[server]\nnode = 'x'", "line 1, key \"server\"", "choose from"},
      {"node = 5", "key \"node\"", "in quotes"},
      {"node = ['a']", "key \"node\"", "one value"},
      {"lease = true", "key \"lease\"", "number"},
      {"\n\nnode = alpha", "line 3", "not valid TOML"},
      {"node = 'a'\nnode = 'b'", "line 2", "redefine"},
      {"a_later_key = 1\nversion = 2", "version 2", "upgrade rdmad"},
      {"version = '1'", "key \"version\"", "write version = 1"},
      {"[groups]\nname = 'g'", "key \"groups\"", "[[groups]]"},
      {"[[groups]]\njoin = []", "line 1", "no name"},
      {"[[groups]]\nname = 'a/b'", "line 2, key \"name\"", "can match no name"},
      {"[[groups]]\nname = 'g'\nwach = []", "line 3", "did you mean `watch`"},
      {"[[groups]]\nname = 'g'\nlease = 5", "line 3", "move it above"},
      {"[[groups]]\nname = 'g'\njoin = [\n'*',\n'alice']", "line 5, key \"join\"", "user:alice"},
      {"[[groups]]\nname = 'g'\njoin = [1000]", "line 3", "uid:NUMBER"},
      {"[[groups]]\nname = 'g'\njoin = ['uid:-1']", "line 3", "names no caller"},
      {"[[groups]]\nname = 'g'\njoin = ['cert:']", "line 3", "can match no name"},
      {"[[groups]]\nname = 'g'\njoin = ['user:no-such-user']", "line 3", "has no user"},
      {"[[groups]]\nname = 'nodes'\nnodes = ['a']", "line 1", "remove `nodes`"}};
  for (const auto& [text, place, remedy] : cases) {
    EXPECT_THAT(ErrorOf(text), AllOf(HasSubstr(".toml\""), HasSubstr(place), HasSubstr(remedy)));
  }
}

TEST(Config, RefusesWhatIsPastItsLimits) {
  EXPECT_TRUE(LoadText(std::string(kMaxFileBytes, '\n')).ok());
  EXPECT_THAT(ErrorOf(std::string(kMaxFileBytes + 1, '\n')), HasSubstr("larger than 1 MiB"));
  const std::string rule = "[[groups]]\nname = 'g'\n";
  EXPECT_TRUE(LoadText(Repeat(rule, kMaxRules)).ok());
  EXPECT_THAT(ErrorOf(Repeat(rule, kMaxRules + 1)), HasSubstr("more than 1024 rules"));

  const std::string dotted = Repeat("a.", 200'000) + "a = 1";
  for (const std::string& deep : {dotted, Repeat("'a'.", 200'000), "a = " + Repeat("[", 200'000),
                                  "a = ['''\n'''', {" + dotted + "}]"}) {
    EXPECT_THAT(ErrorOf(deep), HasSubstr("nested more than 16"));
  }
  EXPECT_TRUE(LoadText("# " + dotted + "\netcd_prefix = \"\\\"" + dotted + "\"").ok());
}

}  // namespace
}  // namespace rdmad::config
