// The format that is stored in etcd. Every release must read the golden record: never edit it.

#include <fstream>

#include "absl/strings/str_replace.h"
#include "server/directory/etcd/record.h"
#include "tests/unit/directory/helpers.h"

namespace rdmad::etcd {
namespace {

class StoredRecord : public testing::Test {
 protected:
  StoredRecord() {
    std::ifstream file(RDMAD_TEST_DATA "/etcd/member-v1.txt");
    std::getline(file, key_);
    std::getline(file, record_);
  }

  static directory::Member Expected() {
    const Address roce{.gid = ParseGid("198.51.100.2").value(),
                       .protocol = Protocol::kRoceV2,
                       .qpn = 17,
                       .mtu = 1024,
                       .incarnation = 0x0123456789abcdef};
    const Address infiniband{.gid = ParseGid("fe80::2").value(),
                             .protocol = Protocol::kInfiniBand,
                             .lid = 9,
                             .qpn = 18,
                             .pkey = 0x8001,
                             .service_level = 5,
                             .mtu = 4096,
                             .incarnation = roce.incarnation};
    return {.name = "rank-3",
            .address = roce,
            .blob = std::string("\0\xff =\n", 5),
            .node = "node-b",
            .ports = {{roce, ""}, {infiniband, "blue"}},
            .host = UINT64_MAX};
  }

  static absl::StatusOr<directory::Member> Decode(const std::string& record) {
    return DecodeRecord("job.7", "rank-3", record);
  }
  absl::StatusOr<directory::Member> DecodeWith(const char* was, const char* becomes) const {
    return Decode(absl::StrReplaceAll(record_, {{was, becomes}}));
  }

  std::string key_;
  std::string record_;
};

TEST_F(StoredRecord, VersionOneIsReadAndWrittenAsInTheGoldenFile) {
  EXPECT_EQ(Decode(record_).value(), Expected());
  directory::Member member = Expected();
  member.problem = "never stored";
  EXPECT_EQ(EncodeRecord("job.7", member), record_);

  const Keys keys = Keys::Under("/rdmad").value();
  EXPECT_EQ(keys.Member("job.7", "rank-3"), key_);
  EXPECT_EQ(keys.LeaveMarker("job.7"), "/rdmad/+members/job.7,");
  EXPECT_EQ(keys.Epoch(), "/rdmad/+epoch");
}

TEST_F(StoredRecord, VersionTwoIsReadAndWrittenAsInTheGoldenFile) {
  std::ifstream file(RDMAD_TEST_DATA "/etcd/member-v2.txt");
  std::getline(file, key_);
  std::getline(file, record_);
  directory::Member member = Expected();
  member.name = "rank-3+uid:1000";
  member.owner = "uid:1000";
  EXPECT_EQ(DecodeRecord("job.7", member.name, record_).value(), member);
  EXPECT_EQ(EncodeRecord("job.7", member), record_);
  EXPECT_EQ(Keys::Under("/rdmad")->Member("job.7", member.name), key_);
}

TEST_F(StoredRecord, UnknownFieldsAndALineEndAreIgnored) {
  EXPECT_EQ(DecodeWith(" node=", " nodes=4 flag node=").value(), Expected());
  EXPECT_EQ(DecodeWith(",qpn=", ",colour=400,qpn=").value(), Expected());
  EXPECT_EQ(Decode(record_ + "\r\n").value(), Expected());
}

TEST_F(StoredRecord, ALaterVersionIsToldFromAForeignRecord) {
  EXPECT_TRUE(absl::IsUnimplemented(Decode("rdmad-member version=3 \xff").status()));
  const std::pair<const char*, const char*> damages[] = {
      {"rdmad-member", "other"}, {"version=1", "version=0"},
      {"job.7", "job.8"},        {"rank-3", "rank-4"},
      {"node-b", "\x1b[2J"},     {"qpn=17", "qpn=0"},
      {"lid=9", "lid=65545"},    {"protocol=3", "protocol=4"},
      {"fe80::2", "ff02::1"},    {"sl=5", "sl=-5"},
      {"AP8g", "!!!!"},          {" host=", " ghost="}};
  for (const auto& [was, becomes] : damages) {
    EXPECT_TRUE(absl::IsInvalidArgument(DecodeWith(was, becomes).status())) << was;
  }
  for (size_t size = 0; size < record_.find("mtu=") + 4; ++size) {
    EXPECT_TRUE(absl::IsInvalidArgument(Decode(record_.substr(0, size)).status())) << size;
  }
}

TEST_F(StoredRecord, APortKeepsItsSpeedAndItsOtherAddresses) {
  directory::Member member = Expected();
  member.ports.front().speed_mbps = 400'000;
  member.ports.front().other_gids = {ParseGid("203.0.113.2").value(),
                                     ParseGid("2001:db8::2").value()};
  EXPECT_TRUE(DecodeRecord("g", member.name, EncodeRecord("g", member)).value().ports ==
              member.ports);
}

}  // namespace
}  // namespace rdmad::etcd
