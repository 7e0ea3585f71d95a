#include "absl/strings/str_replace.h"
#include "common/address/address_list.h"
#include "common/address/gid_table_text.h"
#include "tests/unit/address/helpers.h"

namespace rdmad {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr char kShowGids[] =
    "DEV\tPORT\tINDEX\tGID\t\t\t\t\tIPv4  \t\tVER\tDEV\n"
    "---\t----\t-----\t---\t\t\t\t\t------------  \t---\t---\n"
    "mlx5_0\t1\t1\tfe80:0000:0000:0000:0200:5eff:fe00:5301\t\t\tv2\teth0\n"
    "mlx5_0\t1\t3\t0000:0000:0000:0000:0000:ffff:c000:0209\t192.0.2.9  \tv2\t\n"
    "mlx5_0\t1\t5\t0000:0000:0000:0000:0000:ffff:c000:020a\t192.0.2.10  \tv2\teth0\n"
    "mlx5_1\t2\t0\tfe80:0000:0000:0000:0200:5eef:1000:0001\t\t\tv1\t\n"
    "n_gids_found=4\n";

constexpr char kDevinfo[] =
    "hca_id:\tmlx4_0\n"
    "\ttransport:\t\t\tInfiniBand (0)\n"
    "\tnode_guid:\t\t\t0200:5eef:1000:0001\n"
    "\t\tport:\t1\n"
    "\t\t\tlink_layer:\t\tInfiniBand\n"
    "\t\t\tGID[  0]:\t\tfe80:0000:0000:0000:0200:5eef:1000:0001\n\n"
    "\t\tport:\t2\n"
    "\t\t\tlink_layer:\t\tEthernet\n"
    "\t\t\tgid_tbl_len:\t\t1024\n"
    "\t\t\tGID[  0]:\t\tfe80::200:5eff:fe00:5301, RoCE v2\n"
    "\t\t\tGID[  2]:\t\t0000:0000:0000:0000:0000:ffff:c000:0201, RoCE v1\n"
    "\t\t\tGID[  3]:\t\t::ffff:192.0.2.1, RoCE v2\n"
    "\t\t\tGID[101]:\t\t::ffff:198.51.100.1, RoCE v2\n";

TEST(ParseGidTables, ReadsShowGids) {
  const GidTable infiniband{"mlx5_1:2",
                            LinkLayer::kInfiniBand,
                            {{0, GidOf("fe80::200:5eef:1000:1"), Protocol::kInfiniBand}}};
  const std::vector<GidTable> tables = ParseGidTables(kShowGids).value();
  ASSERT_THAT(tables, ElementsAre(Ethernet({V2(1, "fe80::200:5eff:fe00:5301"),
                                            V2(3, "192.0.2.9", ""), V2(5, "192.0.2.10")}),
                                  infiniband));
  EXPECT_EQ(ChooseGid(tables[0], {}).chosen->index, 5U);
}

TEST(ParseGidTables, ReadsDevinfoAndKeepsEntriesThatNameNoInterface) {
  const std::vector<GidTable> tables = ParseGidTables(kDevinfo).value();
  ASSERT_EQ(tables.size(), 2U);
  EXPECT_EQ(tables[0].link_layer, LinkLayer::kInfiniBand);
  EXPECT_EQ(tables[1].port_name, "mlx4_0:2");
  EXPECT_EQ(ChooseGid(tables[1], {}).chosen.value().index, 3U);
  EXPECT_EQ(ChooseGid(tables[1], {GidOf("198.51.100.7")}).chosen.value().index, 101U);
}

TEST(ParseGidTables, GivesTheSameHoweverTheOutputWasSaved) {
  for (const std::string clean : {kShowGids, kDevinfo}) {
    for (const std::string& saved :
         {"\ufeff" + absl::StrReplaceAll(clean, {{"\n", "\r\n\r\n"}}),
          absl::StrReplaceAll(clean, {{"\t", "  "}}), absl::StrReplaceAll(clean, {{"\t", ";"}}),
          "Rack 1 2 on Dec 31 2026 04:55:34\nroot@gpu1:~# show_gids\n" + clean + "$ ",
          absl::StrReplaceAll(clean, {{"v2", "V2"}, {"ffff", "FFFF"}}), clean + clean}) {
      EXPECT_EQ(ParseGidTables(saved).value(), ParseGidTables(clean).value()) << saved;
    }
  }
}

TEST(ParseGidTables, RefusesDamagedRowsAndTextWithNoTable) {
  const auto error = [](const char* text, const char* from, const char* to) {
    return ErrorOf(ParseGidTables(absl::StrReplaceAll(text, {{from, to}})));
  };
  EXPECT_THAT(error(kShowGids, ":020a", ""), StartsWith("line 5: "));
  EXPECT_THAT(error(kShowGids, "\t5\t", "\tx\t"), StartsWith("line 5: "));
  EXPECT_THAT(error(kShowGids, "192.0.2.10  \tv2\teth0", ""), StartsWith("line 5: "));
  EXPECT_THAT(error(kShowGids, "\t5\t", "\t3\t"), HasSubstr("two GIDs"));
  EXPECT_THAT(error(kDevinfo, "RoCE v1", "RoCE v"), StartsWith("line 12: "));
  EXPECT_THAT(ErrorOf(ParseGidTables("hca_id: mlx4_0\n port: 1\n link_layer: Ethernet\n")),
              HasSubstr("lists no GIDs"));
  EXPECT_THAT(ErrorOf(ParseGidTables("hello\n")), HasSubstr("no GID table"));
}

std::vector<std::string> Listed(const std::string& text, Names names) {
  const absl::StatusOr<std::vector<NamedAddress>> list = ParseAddressList(text, names);
  if (!list.ok()) return {ErrorOf(list)};
  std::vector<std::string> lines;
  for (const NamedAddress& entry : *list)
    lines.push_back(entry.name + " " + ToString(entry.address));
  return lines;
}

TEST(ParseAddressList, GivesTheSameHoweverTheListWasSaved) {
  for (const char* text : {
           "a 192.0.2.1,qpn=1\nb fe80::2,qpn=2",
           "\ufeff# peers\r\n\r\na\t192.0.2.1 qpn=1 # first\r\n  b  FE80::2,QPN=0x2\r\n",
           "ann@gpu-1:~$ cat peers.txt\n\x1b[1ma\x1b[0m 192.0.2.1,qpn=1 \nb fe80::2,qpn=2\n$ ",
           "PS C:\\> type peers.txt\na 192.0.2.1,qpn=1\nb fe80::2,qpn=2\n[root@gpu-1 ~]# ",
           "\"a 192.0.2.1\",\"qpn=1\"\n\"b fe80::2\",\"qpn=2\"\n",
           "a,192.0.2.1,qpn=1\rb;fe80::2;qpn=2\r",
           "sep=;\nName;Address\n\"a\";\"192.0.2.1,qpn=1\"\n;\n\"b\";\"fe80::2,qpn=2\";;\n",
           ("Peers of rack 12, 2026-12-31 04:55:34\nNAME ADDRESS\n---- -------\n"
            "a fi_addr_ib_ud://::ffff:192.0.2.1:1/0/ffff/0\n"
            "b local address: LID 0000 QPN 0x0002 PSN 0x1\n"
            " GID: 254:128:00:00:00:00:00:00:00:00:00:00:00:00:00:02\n"),
       }) {
    for (const Names names : {Names::kOptional, Names::kRequired}) {
      EXPECT_THAT(Listed(text, names), ElementsAre("a 192.0.2.1,qpn=0x1", "b fe80::2,qpn=0x2"))
          << text;
    }
  }
}

TEST(ParseAddressList, SaysWhenMoreThanANameStandsBeforeTheAddress) {
  for (const char* text : {"my cache 192.0.2.1,qpn=1", "qpn=1,cache 192.0.2.1"}) {
    EXPECT_THAT(Listed(text, Names::kOptional), ElementsAre(HasSubstr("a name of one word")));
  }
}

TEST(ParseAddressList, TakesLinesWithNoNameOnlyWhereNamesAreOptional) {
  const std::string text = "\n192.0.2.1 qpn=1\nlocal address: LID 0, QPN 0x2, PSN 0x1: GID ::1\n";
  EXPECT_THAT(Listed(text, Names::kOptional), ElementsAre(" 192.0.2.1,qpn=0x1", " ::1,qpn=0x2"));
  EXPECT_EQ(ParseAddressList(text, Names::kOptional)->back().line, 3U);
  EXPECT_THAT(Listed(text, Names::kRequired),
              ElementsAre(StartsWith("line 2: the address has no name")));
}

TEST(ParseAddressList, NeverTakesAMistypedFirstLineForATitle) {
  for (const std::string first :
       {"a 192.0.2.300,qpn=1", "192.0.2", "a 192,0,2,1", "a 192.0.2.1,qnp=1", "a fe80:::1", "a",
        "a localhost", "a host.example.org", "a b qpn=1", "a localhost qpn 5", "a 192.0.2.1 419",
        "a 0200:5eef:1000:0001", "my host 192.0.2.1", "a/b 192.0.2.1", "192.0.2.1 192.0.2.2",
        "192.0.2.300,lid=1", "192.0.2.300,lid=1,qpn=1"}) {
    EXPECT_THAT(Listed(first + "\nb 192.0.2.2,qpn=2\n", Names::kOptional),
                ElementsAre(StartsWith("line 1: ")))
        << first;
  }
}

TEST(ParseAddressList, NamesTheBadLineAndItsCause) {
  const auto error = [](const std::string& text) {
    return ErrorOf(ParseAddressList(text, Names::kOptional));
  };
  EXPECT_THAT(error("a ::1\n\nb ::2,qpn=x\n"), AllOf(StartsWith("line 3: "), HasSubstr("qpn")));
  EXPECT_THAT(error("::1\n::2,qpn=x\n"), AllOf(StartsWith("line 2: "), HasSubstr("qpn")));
  EXPECT_THAT(error("a ::1\nname address\n"), StartsWith("line 2: "));
  EXPECT_THAT(error("\"my host\",::1"), HasSubstr("name \"my host\""));
  EXPECT_THAT(error("name,address\na,to be decided\nb,::1"), StartsWith("line 2: "));
  EXPECT_THAT(error("Rack 12\na ::1"), HasSubstr("start it with #"));
  EXPECT_THAT(error("# nothing\n"), HasSubstr("no address"));
  EXPECT_THAT(error(std::string("a\0 \0", 4)), HasSubstr("UTF-8"));
}

// The chosen index or the problem, and then the warnings.
std::string Judged(const std::string& text) {
  const auto tables = ParseGidTables(text);
  if (!tables.ok()) return ErrorOf(tables);
  const GidChoice choice = ChooseGid(tables->front(), {});
  std::string said =
      choice.chosen.ok() ? std::to_string(choice.chosen->index) : ErrorOf(choice.chosen);
  for (const std::string& warning : choice.warnings) said += " " + warning;
  return said;
}

TEST(SavedTroubleTest, WhatIsWrongOutsideTheRowsIsNamed) {
  const std::string port = "hca_id: x0\n transport: InfiniBand (0)\n port: 1\n";
  const std::string ethernet = port + " link_layer: Ethernet\n";
  const std::string row = " GID[  1]: ::ffff:192.0.2.6, RoCE v2\n";
  EXPECT_EQ(Judged(ethernet + " state: PORT_ACTIVE (4)\n" + row), "1");
  EXPECT_THAT(Judged(ethernet + " state: PORT_DOWN (1)\r\n" + row),
              StartsWith("1 the port is down"));
  EXPECT_THAT(Judged(ethernet + " state: PORT_DOWN (1)\n"), HasSubstr("the port is down"));
  EXPECT_THAT(Judged(port + " state: PORT_INIT (2)\n GID[ 0]: fe80::200:5e03:0:5301\n"),
              HasSubstr("subnet manager"));
  EXPECT_THAT(Judged(ethernet + " gid_tbl_len: 255\n"), HasSubstr("network namespace"));
  EXPECT_THAT(Judged("DEV PORT INDEX GID IPv4 VER DEV\n"), HasSubstr("network namespace"));
  EXPECT_THAT(Judged("hca_id: siw0\n transport: iWARP (1)\n port: 1\n link_layer: Ethernet\n"),
              HasSubstr("iWARP"));
  EXPECT_THAT(Judged("irdma0 1 0 0000:5e00:5301:0000:0000:0000:0000:0000 v1 eth0\n"),
              HasSubstr("iWARP"));
  EXPECT_THAT(Judged(ethernet + " GID[ 2]: ::ffff:192.0.2.6\n GID[ 3]: ::ffff:192.0.2.6\n"),
              StartsWith("3 this table gives no RoCE versions"));
}

TEST(LabelledAddressTest, AnyLabelMayStandBeforeAGid) {
  for (const std::string label :
       {"localGid ", "remoteGids", "dgid=", "sgid", "myGID:", "GID: (GID_Index 3) ",
        "default gid: ", "peer address: ", "[12:30:01] INFO gid[3]=", "port0_gid "}) {
    for (const std::string gid : {"::ffff:192.0.2.10", "2001:db8::11", "fe80::200:5e03:0:5301",
                                  "192.0.2.1", "00:00:00:00:00:00:00:00:00:00:ff:ff:c0:00:02:0a"}) {
      EXPECT_EQ(ToString(ParseLabelledAddress(label + gid).value_or(Address()).gid),
                ToString(GidOf(gid)))
          << label << gid;
    }
  }
  EXPECT_EQ(ToString(ParseLabelledAddress("peer qpn=5 dgid=192.0.2.1 sl 2").value()),
            "192.0.2.1,qpn=0x5,sl=2");
  EXPECT_FALSE(ParseLabelledAddress("localGid 192.0.2.1 remoteGid 192.0.2.2").ok());
  EXPECT_THAT(ErrorOf(ParseLabelledAddress("sgid fe80:0000:0000:0000:0000:0000:0000:0000")),
              HasSubstr("empty slot"));
}

}  // namespace
}  // namespace rdmad
