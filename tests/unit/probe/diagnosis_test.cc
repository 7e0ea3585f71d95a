#include "server/fabric/diagnosis.h"

#include <gmock/gmock.h>

#include <functional>
#include <random>
#include <set>

#include "absl/strings/str_join.h"
#include "server/fabric/report.h"
#include "server/fabric/sampling.h"

namespace rdmad::fabric {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

struct Flow {
  uint32_t from;
  uint32_t to;
  uint32_t path;
  bool full;
};

// What a default mesh would find, given each flow's chance of loss. Path i has source port 5000+i.
Measurements MadeUp(size_t nodes, uint32_t seed, const std::function<double(Flow)>& chance) {
  std::mt19937 random(seed);
  Measurements found{.count = 4};
  for (size_t i = 0; i < nodes; ++i) {
    found.ports.push_back({.node = "n" + std::to_string(i), .name = "p", .mtu = 4096});
  }
  const auto add = [&](uint32_t from, uint32_t to) {
    MeasuredLink& link = found.links.emplace_back(MeasuredLink{from, to, 4096});
    for (uint32_t path = 0; path < 16; ++path) {
      const auto lose = [&](bool full) {
        const double rate = chance({from, to, path, full});
        return rate == 0 ? 0 : std::binomial_distribution<uint32_t>(found.count, rate)(random);
      };
      link.paths.push_back({static_cast<uint16_t>(5000 + path), lose(false), lose(true)});
    }
  };
  for (const auto& [a, b] : SamplePairs(nodes, 8)) {
    add(a, b);
    add(b, a);
  }
  return found;
}

std::vector<std::string> Briefly(const std::vector<Fault>& faults) {
  std::vector<std::string> lines;
  for (const Fault& fault : faults) {
    std::vector<std::string> words{fault.kind, fault.node, fault.direction, fault.peer,
                                   absl::StrJoin(fault.udp_source_ports, ",")};
    if (fault.size != 0) words.push_back(std::to_string(fault.size));
    std::erase(words, "");
    lines.push_back(absl::StrJoin(words, " "));
  }
  return lines;
}

TEST(Diagnosis, NamesExactlyThePlantedFault) {
  const std::vector<std::pair<std::string, std::function<double(Flow)>>> cases = {
      {"source_port both 5003", [](Flow f) { return f.path == 3; }},
      {"source_port n2 in 5003", [](Flow f) { return f.path == 3 && f.to == 2; }},
      {"source_port n2 out 5000,5004,5008,5012",
       [](Flow f) { return f.path % 4 == 0 && f.from == 2; }},
      {"source_port n1 out n2 5009 4096",
       [](Flow f) { return f.from == 1 && f.to == 2 && f.path == 9 && f.full; }},
      {"loss n2 in", [](Flow f) { return f.to == 2 ? 0.1 : 0; }},
      {"loss n2 out", [](Flow f) { return f.from == 2 ? 0.1 : 0; }},
      {"loss n2 both", [](Flow f) { return f.from == 2 || f.to == 2 ? 0.1 : 0; }},
      {"loss both", [](Flow) { return 0.02; }},
      {"mtu n2 both 4096", [](Flow f) { return f.full && (f.from == 2 || f.to == 2); }},
      {"mtu both 4096", [](Flow f) { return f.full; }},
      {"blocked n2 out n1", [](Flow f) { return f.from == 2 && f.to == 1; }},
      {"blocked n2 in", [](Flow f) { return f.to == 2; }},
      {"blocked both", [](Flow) { return 1; }},
  };
  for (const auto& [expected, chance] : cases) {
    for (uint32_t seed = 0; seed < 10; ++seed) {
      EXPECT_THAT(Briefly(Diagnose(MadeUp(seed % 2 == 0 ? 8 : 20, seed, chance))),
                  ElementsAre(expected))
          << "seed " << seed;
    }
  }
}

TEST(Diagnosis, TellsSeveralFaultsApartAmongAThousandNodes) {
  const auto chance = [](Flow f) {
    if (f.path == 7 || (f.full && (f.from == 500 || f.to == 500))) return 1.0;
    if (f.from == 10 && f.to == 11) return 1.0;
    return f.to == 900 ? 0.1 : 0;
  };
  EXPECT_THAT(Briefly(Diagnose(MadeUp(1000, 1, chance))),
              UnorderedElementsAre("source_port both 5007", "mtu n500 both 4096",
                                   "blocked n10 out n11", "loss n900 in"));
  EXPECT_THAT(Diagnose(MadeUp(1000, 1, [](Flow) { return 0; })), IsEmpty());
}

TEST(Diagnosis, DoesNotTakeTwoDeadHostsForALossyFabric) {
  const auto chance = [](Flow f) { return f.from < 2 || f.to < 2; };
  EXPECT_THAT(Briefly(Diagnose(MadeUp(8, 1, chance))),
              UnorderedElementsAre("blocked n0 both", "blocked n1 both"));
}

TEST(Diagnosis, BlamesNeitherEndOfALonePair) {
  EXPECT_THAT(Briefly(Diagnose(MadeUp(2, 1, [](Flow) { return 1; }))),
              ElementsAre("blocked n0 both n1"));
  EXPECT_THAT(Briefly(Diagnose(MadeUp(2, 1, [](Flow f) { return f.to == 0; }))),
              ElementsAre("blocked n1 out n0"));
}

TEST(Diagnosis, NamesAHostOnceIfAllItsPortsSuffer) {
  Measurements found = MadeUp(20, 1, [](Flow f) { return f.to == 3 || f.to == 13 ? 0.1 : 0; });
  found.ports[13].node = "n3";
  const std::vector<Fault> faults = Diagnose(found);
  ASSERT_THAT(Briefly(faults), ElementsAre("loss n3 in"));
  EXPECT_EQ(faults[0].port, "");
  found.ports[7].node = "n3";
  EXPECT_THAT(Briefly(Diagnose(found)), ElementsAre("loss n3 in", "loss n3 in"));
}

TEST(Diagnosis, KeepsAReceiversOwnDropsApart) {
  Measurements found = MadeUp(8, 1, [](Flow f) { return f.to == 3 ? 0.2 : 0; });
  for (MeasuredLink& link : found.links) link.overrun = link.to >= 3;
  EXPECT_THAT(Briefly(Diagnose(found)), ElementsAre("overloaded n3 in"));
}

TEST(Diagnosis, ComparesMtusWithinARail) {
  Measurements found = MadeUp(8, 1, [](Flow) { return 0; });
  for (const size_t i : {0, 1, 5}) found.ports[i].mtu = 1024;
  found.ports[0].rail = found.ports[1].rail = "storage";
  EXPECT_THAT(Briefly(FindSmallMtus(found)), ElementsAre("small_mtu n5 both 1024"));
}

TEST(Sampling, GivesEveryNodeAsManyPeersAndNoPairTwice) {
  for (const size_t peers : {2, 8, 64}) {
    for (size_t nodes = 1; nodes < 80; ++nodes) {
      std::vector<std::set<size_t>> partners(nodes);
      for (const auto& [a, b] : SamplePairs(nodes, peers)) {
        ASSERT_TRUE(partners[a].insert(b).second && partners[b].insert(a).second);
      }
      ASSERT_THAT(partners, testing::Each(testing::SizeIs(std::min(peers, nodes - 1))));
    }
  }
}

TEST(Report, HasEveryPairOfAThousandNodesOrTheWorstThatFitInAMessage) {
  Measurements found = MadeUp(1000, 1, [](Flow flow) { return flow.from == 5 && flow.to == 6; });
  v1::FabricReport report;
  AddNodePairs(found, report);
  EXPECT_EQ(report.node_pairs_size(), 8000);
  EXPECT_THAT(report.notes(), IsEmpty());

  v1::FabricReport crowded;
  crowded.add_absent_nodes(std::string(3'900'000, 'x'));
  AddNodePairs(found, crowded);
  EXPECT_LT(crowded.ByteSizeLong(), 4U << 20);
  EXPECT_THAT(crowded.notes(), ElementsAre(testing::HasSubstr("of 8000 pairs")));
  EXPECT_EQ(crowded.node_pairs(0).node(), found.ports[5].node);
  EXPECT_EQ(crowded.node_pairs(0).received(), 0U);
}

}  // namespace
}  // namespace rdmad::fabric
