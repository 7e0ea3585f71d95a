#include "common/config/config.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "common/config/text_file.h"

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
  const config::GroupRule train{.name = "train-*",
                                .join = {{.uid = 1000}, {.uid = 0}},
                                .watch = {{.certificate = "front-*"}},
                                .nodes = {"gpu-??", "head"}};
  const config::GroupRule nodes{.name = "nodes", .watch = {config::CallerPattern()}};
  EXPECT_THAT(config.groups, ElementsAre(train, nodes, config::GroupRule{.name = "*"}));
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
  EXPECT_THAT(config.groups.at(0).join, ElementsAre(config::CallerPattern{.uid = 7}));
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

constexpr char kGoldenObjects[] = RDMAD_TEST_DATA "/config/version-1-objects.toml";

TEST(Config, ReadsTheObjectsOfVersion1AndWritesThemBack) {
  const std::string text = ToToml(Load(kGoldenObjects).value().objects);
  EXPECT_EQ(text, R"(
[[pd]]
name = "main"
device = "rail=a"

[[mr]]
name = "pool"
pd = "main"
size = 1048576

[[cq]]
name = "done"
device = "mlx5_0:1"
depth = 2048
completion_vector = 3

[[ah]]
name = "far"
pd = "main"
gid = "2001:db8::1,lid=9,protocol=ib"
flow_label = 0xabcde
traffic_class = 104
hop_limit = 8
sl = 3
path_bits = 1
static_rate = 16
gid_index = 0
grh = "yes"

[[av]]
name = "peers"
pd = "main"
follow = "train-1"
flow_label = 0x7
entries = [
  "192.0.2.10,qpn=0x1a3",
  { name = "cache", address = "192.0.2.11,qpn=0x1a4,qkey=0x5" },
  { name = "gid", address = "192.0.2.12,qpn=0x1a5" },
  { name = "spare", address = "192.0.2.13,qpn=0x1a6" },
]

[[qp]]
name = "queue"
pd = "main"
cq = "done"
av = "peers"
send_depth = 128
receive_depth = 1024
qkey = 0x1234
)");
  EXPECT_EQ(ToToml(LoadText(text).value().objects), text);
  EXPECT_EQ(ToToml(LoadText(text + text).value().objects), text);
}

TEST(Config, ReadsAnAddressHandleWithOnlyALid) {
  const Config config =
      LoadText("pd = [{name = 'p'}]\nah = [{name = 'a', pd = 'p', lid = 5}]").value();
  const std::string text = ToToml(config.objects);
  EXPECT_THAT(text, HasSubstr("lid=5"));
  EXPECT_EQ(ToToml(LoadText(text).value().objects), text);
}

TEST(Config, ReadsTheSameWhenPastedFromATerminal) {
  std::ostringstream golden;
  golden << std::ifstream(kGoldenObjects).rdbuf();
  const std::string pasted =
      "[root@gpu-1 ~]# cat rdmad.toml\r\n" +
      absl::StrReplaceAll(golden.str(), {{" = ", "\u00a0= "}, {"\n", " \x1b[0m\r\n\x1b[1;32m  "}}) +
      "ann@gpu-1:~$ ";
  EXPECT_EQ(ToToml(LoadText(pasted).value().objects), ToToml(Load(kGoldenObjects)->objects));
  EXPECT_THAT(ErrorOf("$ cat x\r# it's\rnod = 'a'"), HasSubstr("line 3"));
  EXPECT_EQ(TextsOf(LoadText("node = \u201ca\u201d\netcd_prefix = '''\n$ \u2019#'''").value()),
            (Texts{{"node", {"a"}}, {"etcd_prefix", {"$ \u2019#"}}}));
}

TEST(Config, AnErrorInAnObjectNamesTheLineTheKeyAndTheRemedy) {
  const std::string av = "[[av]]\nname = 'v'\npd = 'main'\n";
  const std::string qp = "[[qp]]\nname = 'q'\npd = 'main'\ncq = 'c'\n";
  const std::vector<std::array<std::string, 3>> cases = {
      {"[[pds]]", "line 1, key \"pds\"", "did you mean `pd`"},
      {"[mr]", "line 1, key \"mr\"", "[[mr]]"},
      {"[[pd]]", "line 1", "no name"},
      {"[[mr]]\nname = 'm'\npd = 'main'", "line 1", "no `size`"},
      {"[[mr]]\nname = 'm'\npd = 'mian'", "line 3, key \"pd\"", "did you mean `main`"},
      {"[[mr]]\nsize = '1 parsec'", "line 2, key \"size\"", "4k"},
      {"[[ah]]\nname = 'a'\npd = 'main'", "line 1", "add `gid`"},
      {"[[ah]]\ngid = '224.0.0.1'", "line 2, key \"gid\"", "multicast"},
      {av + "flow-label = 1", "line 4", "did you mean `flow_label`"},
      {av + "flow_label = 0x100000", "line 4, key \"flow_label\"", "0 to 1048575"},
      {av + "hop_limit = -1", "line 4", "1 to 255"},
      {av + "lease = 1", "line 4", "move it above"},
      {av + "entries = [\n'192.0.2.1']", "line 5, key \"entries\"", "no QPN"},
      {av + "entries = '''\n\na ::1,qpn=2\na ::1,qpn=3\n'''", "line 7", "on line 6"},
      {av + "entries = [{nam = 'a', address = '::1,qpn=2'}]", "line 4", "did you mean `name`"},
      {av + "sl = 1\n" + av + "sl = 2", "line 5", "another `sl`"},
      {qp + "qkey = 0x80000000", "line 5, key \"qkey\"", "privileged"},
      {qp + "send_depth = 1024", "line 1, key \"cq\"", "raise its `depth`"},
      {qp + "av = 'v'\n[[av]]\nname = 'v'\npd = 'b'\n[[pd]]\nname = 'b'", "line 1", "same `pd`"}};
  for (const auto& [text, place, remedy] : cases) {
    EXPECT_THAT(ErrorOf(text + "\n[[pd]]\nname = 'main'\n[[cq]]\nname = 'c'"),
                AllOf(HasSubstr(place), HasSubstr(remedy)));
  }
}

TEST(Config, RefusesWhatIsPastItsLimits) {
  EXPECT_THAT(std::string(Load("/dev/zero").status().message()), HasSubstr("larger than 256 MiB"));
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
