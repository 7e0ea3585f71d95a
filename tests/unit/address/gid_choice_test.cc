#include "common/address/gid_choice.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <fstream>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "tests/unit/address/helpers.h"

namespace rdmad {
namespace {

using google::protobuf::Struct;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

std::string Text(const Struct& object, const std::string& key) {
  return object.fields().contains(key) ? object.fields().at(key).string_value() : "";
}

Protocol ProtocolOf(const std::string& type) {
  if (type.empty()) return Protocol::kUnspecified;
  if (type == "IB") return Protocol::kInfiniBand;
  return type == "RoCE v1" ? Protocol::kRoceV1 : Protocol::kRoceV2;
}

GidTable TableOf(const Struct& object) {
  GidTable table = Ethernet({});
  if (Text(object, "link_layer") == "InfiniBand") table.link_layer = LinkLayer::kInfiniBand;
  for (const auto& value : object.fields().at("gids").list_value().values()) {
    const Struct& row = value.struct_value();
    GidEntry& entry = table.entries.emplace_back(
        GidEntry{static_cast<uint32_t>(row.fields().at("index").number_value()),
                 GidOf(Text(row, "gid")), ProtocolOf(Text(row, "type")), Text(row, "netdev")});
    if (row.fields().contains("prefix_len")) {
      entry.prefix_length = static_cast<int>(row.fields().at("prefix_len").number_value());
    }
  }
  return table;
}

TEST(ChooseGid, GetsTheFieldTablesRightInPublicAndPrivateRanges) {
  std::stringstream file;
  file << std::ifstream(RDMAD_TEST_DATA "/gid-tables.json").rdbuf();
  const auto moved = [&](const char* a, const char* b, const char* c) {
    return absl::StrReplaceAll(file.str(),
                               {{"192.0.2.", a}, {"198.51.100.", b}, {"203.0.113.", c}});
  };
  for (const std::string& json : {file.str(), moved("10.0.2.", "10.51.100.", "10.0.113."),
                                  moved("172.16.2.", "172.17.0.", "172.31.113.")}) {
    Struct cases;
    ASSERT_TRUE(google::protobuf::util::JsonStringToMessage(json, &cases).ok());
    const auto& tables = cases.fields().at("tables").list_value().values();
    ASSERT_FALSE(tables.empty());
    for (const auto& value : tables) {
      const Struct& object = value.struct_value();
      SCOPED_TRACE(Text(object, "name") + " " + Text(object, "peer"));
      GidQuery query{.peer_protocol = ProtocolOf(Text(object, "peer_type"))};
      if (!Text(object, "peer").empty()) query.peer = GidOf(Text(object, "peer"));
      const double expected = object.fields().at("expected_index").number_value();

      const GidTable table = TableOf(object);
      const GidChoice choice = ChooseGid(table, query);
      EXPECT_EQ(choice.chosen.value().index, expected);
      ASSERT_EQ(choice.verdicts.size(), table.entries.size());
      for (const GidVerdict& verdict : choice.verdicts) {
        EXPECT_EQ(verdict.chosen, verdict.entry.index == expected);
        EXPECT_NE(verdict.reason, "");
      }
    }
  }
}

TEST(ChooseGid, SaysWhyEachEntryLost) {
  const GidChoice choice =
      ChooseGid(Ethernet({V2(0, "fe80::1"), V1(1, "192.0.2.1"), V2(2, "2001:db8::1"), V2(3, "::"),
                          V2(4, "192.0.2.9", ""), V2(5, "192.0.2.1", "vxlan0"), V2(6, "192.0.2.1"),
                          V2(7, "192.0.2.2")}),
                {});
  const char* reasons[] = {"not link-local", "RoCE v2",       "IPv4",       "empty slot",
                           "namespace",      "own interface", "best entry", "lower index"};
  for (size_t i = 0; i < std::size(reasons); ++i) {
    EXPECT_THAT(choice.verdicts.at(i).reason, HasSubstr(reasons[i]));
  }
  EXPECT_THAT(choice.warnings, IsEmpty());
}

TEST(ChooseGid, FollowsTheLongestPrefixThatHoldsThePeer) {
  const GidTable table =
      Ethernet({V2(0, "192.0.2.1", "eth0", 24), V2(1, "10.0.0.1", "eth0.1", 8),
                V2(2, "10.1.0.1", "eth0.2", 23), V2(3, "2001:db8::1", "eth0", 64)});
  EXPECT_EQ(ChooseGid(table, {GidOf("10.1.1.255")}).chosen->index, 2U);
  EXPECT_EQ(ChooseGid(table, {GidOf("10.1.2.0")}).chosen->index, 1U);
  EXPECT_EQ(ChooseGid(table, {GidOf("172.16.0.1")}).chosen->index, 0U);
  EXPECT_EQ(ChooseGid(table, {GidOf("2001:db8:1::1")}).chosen->index, 3U);
  EXPECT_EQ(ChooseGid(table, {.netdev = "eth0.2"}).chosen->index, 2U);
}

TEST(ChooseGid, WithoutPrefixLengthsTrustsOnlyTheCustomarySubnet) {
  const GidTable table = Ethernet({V2(0, "10.1.0.5"), V2(1, "10.2.0.5", "eth0.2")});
  const GidChoice near = ChooseGid(table, {GidOf("10.2.0.9")});
  EXPECT_EQ(near.chosen->index, 1U);
  EXPECT_THAT(near.warnings, IsEmpty());
  const GidChoice far = ChooseGid(table, {GidOf("10.3.0.9")});
  EXPECT_EQ(far.chosen->index, 0U);
  EXPECT_THAT(far.warnings, Contains(HasSubstr("10.2.0.5 shares more")));
}

TEST(ChooseGid, WarnsOfV1AndLinkLocal) {
  EXPECT_THAT(ChooseGid(Ethernet({V1(0, "fe80::1")}), {}).warnings,
              AllOf(Contains(HasSubstr("RoCE v1")), Contains(HasSubstr("link-local"))));
}

TEST(ChooseGid, FailsWithTheInterfaceAndTheRemedy) {
  const auto error = [](const GidEntry& entry, const GidQuery& query) {
    return ErrorOf(ChooseGid(Ethernet({entry}), query).chosen);
  };
  EXPECT_THAT(error(V2(0, "192.0.2.1", ""), {}), HasSubstr("no usable GID"));
  EXPECT_THAT(error(V2(0, "fe80::1"), {GidOf("192.0.2.2")}), HasSubstr("IPv4 GID on eth0"));
  EXPECT_THAT(error(V2(0, "fe80::1"), {GidOf("2001:db8::2")}), HasSubstr("routable IPv6"));
  EXPECT_THAT(error(V2(0, "192.0.2.1"), {GidOf("192.0.2.2"), Protocol::kRoceV1}),
              HasSubstr("no RoCE v1 GID on eth0"));
  EXPECT_THAT(error(V2(0, "127.0.0.2", "lo"), {GidOf("192.0.2.2")}),
              HasSubstr("start rdmad with --device soft:INTERFACE"));
  EXPECT_THAT(error(V2(0, "192.0.2.1"), {GidOf("127.0.0.2")}),
              HasSubstr("start its rdmad with --device soft:INTERFACE"));
}

}  // namespace
}  // namespace rdmad
