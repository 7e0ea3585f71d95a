#include "cli/support/record.h"

#include <gmock/gmock.h>

#include <cmath>

#include "rdmad/v1/admin.pb.h"
#include "rdmad/v1/directory.pb.h"
#include "rdmad/v1/resources.pb.h"

namespace rdmad::cli {
namespace {

using ::testing::HasSubstr;

TEST(Record, PrintsZeroValuesAndFlattensTheAddress) {
  v1::Member member;
  member.set_name("cache");
  member.set_blob("\xff");
  member.mutable_address()->set_protocol(v1::PROTOCOL_ROCE_V2);
  member.mutable_address()->set_incarnation(UINT64_MAX);
  EXPECT_EQ(Record(member).Json(),
            R"({"name":"cache","gid":"","protocol":"roce_v2","lid":0,"qpn":0,"qkey":0,"pkey":0,)"
            R"("sl":0,"mtu":0,"incarnation":"18446744073709551615","blob":"/w==","node":"",)"
            R"("ports":[],"problem":"","owner":""})");
}

TEST(Record, WideCountersAreNumbersInNameOrder) {
  v1::DaemonStatus status;
  (*status.mutable_counters())["b"] = UINT64_MAX;
  (*status.mutable_counters())["a"] = 0;
  status.add_engines()->set_cpu(3);
  const std::string json = Record(status).Json();
  EXPECT_THAT(json, HasSubstr(R"("counters":{"a":0,"b":18446744073709551615},"objects":{})"));
  EXPECT_THAT(json, HasSubstr(R"("engines":[{"index":0,"cpu":3,)"));
}

TEST(Record, OnlyAnAddressHandlesRouteJoinsTheTopLevel) {
  v1::AddressHandle handle;
  handle.mutable_route()->set_flow_label(7);
  EXPECT_EQ(Record(handle).Cell("flow_label"), "7");

  v1::Entry entry;
  EXPECT_THAT(Record(entry).Json(), HasSubstr(R"("route":null)"));
  *entry.mutable_route() = handle.route();
  EXPECT_THAT(Record(entry).Json(), HasSubstr(R"("route":{"gid":"",)"));
}

TEST(Record, TextStaysText) {
  const Record record = Record().Add("text", "a\"\\\n\x1b[2J");
  EXPECT_EQ(record.Json(), R"({"text":"a\"\\\u000a\u001b[2J"})");
  EXPECT_EQ(record.Text(), "text  a\"\\\\x0a\\x1b[2J\n");
}

TEST(Record, ANumberThatJsonLacksIsNull) {
  EXPECT_EQ(Record().Add("a", 1.5).Add("b", std::nan("")).Json(), R"({"a":1.5,"b":null})");
}

TEST(Listing, HasAnOptionalColumnOnlyIfItIsUsed) {
  Listing table(false, {"name"}, {"ports", "problem"});
  table.Add(Record().Add("name", "a"));
  EXPECT_EQ(table.Render(), "NAME\na\n");
  table.Add(Record().Add("name", "b").Add("problem", "far"));
  EXPECT_EQ(table.Render(), "NAME  PROBLEM\na     -\nb     far\n");
}

TEST(Listing, IsAnAlignedTableOrAnArray) {
  Listing table(false, {"name", "qpn"});
  Listing array(true, {"name"});
  EXPECT_EQ(array.Render(), "[]");
  for (const Record& record : {Record().Add("name", "frontend").Add("qpn", 419), Record()}) {
    table.Add(record);
    array.Add(record);
  }
  EXPECT_EQ(Record().Add("rows", table).Text(),
            "rows:\n"
            "  NAME      QPN\n"
            "  frontend  0x1a3\n"
            "  -         -\n");
  EXPECT_EQ(array.Render(), R"([{"name":"frontend","qpn":419},{}])");
}

}  // namespace
}  // namespace rdmad::cli
