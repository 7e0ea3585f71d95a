// Each port: whether it opens, and its link, GID, MTU, bond and subnet.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/doctor/judge.h"

namespace rdmad::doctor {
namespace {

// A link goes down once or twice while a host boots.
constexpr uint64_t kUsualLinkDowns = 2;
constexpr uint32_t kLargestMtu = 4096;
// IP, UDP, BTH, DETH and ICRC.
constexpr uint32_t kIpv4Headers = 52;
constexpr uint32_t kIpv6Headers = 72;
// The most that a driver sets aside when it derives a port's MTU from its interface's.
constexpr uint32_t kHeaderRoom = 104;

const char* CheckName(device::Obstacle obstacle) {
  switch (obstacle) {
    case device::Obstacle::kNoDeviceNode:
      return "device_node";
    case device::Obstacle::kNoPermission:
      return "permission";
    case device::Obstacle::kNoProvider:
      return "provider";
    case device::Obstacle::kNoQueuePairs:
      return "ud_support";
    default:
      return "device";
  }
}

bool IsTunnel(const std::string& kind) {
  return std::set<std::string>{"vxlan", "geneve", "gre", "gretap", "ip6gre",   "ip6gretap",
                               "ipip",  "ip6tnl", "sit", "tun",    "wireguard"}
      .contains(kind);
}

bool Covers(const GidEntry& subnet, const Gid& gid) {
  return subnet.gid.IsIpv4() == gid.IsIpv4() && InSubnet(subnet, gid);
}

class PortJudge {
 public:
  // `unusable` is how bad it is if the port cannot be used.
  PortJudge(const Facts& facts, const Port& port, Level unusable, v1::DoctorReport& report)
      : facts_(facts), port_(port), unusable_(unusable), report_(report) {}

  void Run() const {
    if (port_.obstacle != device::Obstacle::kNone) {
      JudgeObstacle();
      return About("port").Skip("it cannot be opened, so its state, GID and MTU are unknown");
    }
    About("device").Pass(
        port_.hardware ? absl::StrCat("hardware, ", port_.driver, ", firmware ", port_.firmware)
                       : KindOf(port_) + ", which says nothing of hardware");
    const GidChoice choice = ChooseGid(port_.state.gids, {.netdev = port_.netdev});
    const std::string netdev = choice.chosen.ok() ? choice.chosen->netdev : port_.netdev;
    JudgeState(netdev);
    if (!port_.state.active) return About("gid").Skip("the port is down");
    JudgeGid(choice);
    JudgeErrors();
    if (!choice.chosen.ok()) return;
    if (!facts_.network.interfaces.contains(netdev)) {
      return About("mtu").Pass(absl::StrCat(port_.state.mtu, " bytes"));
    }
    JudgeMtu(*choice.chosen);
    JudgeBond(netdev);
    JudgeSubnet(*choice.chosen);
  }

 private:
  Check About(const char* name) const { return {report_, name, port_.name}; }

  Interface Find(const std::string& netdev) const {
    const auto found = facts_.network.interfaces.find(netdev);
    return found != facts_.network.interfaces.end() ? found->second : Interface();
  }

  void JudgeObstacle() const {
    const Check check = About(CheckName(port_.obstacle));
    if (port_.obstacle != device::Obstacle::kNoProvider) {
      return check.Explain(unusable_, port_.problem, "see `dmesg` and the daemon's log");
    }
    if (!facts_.has_providers) {
      return check.Add(unusable_, "no provider library of libibverbs is installed",
                       "install ibverbs-providers");
    }
    const absl::string_view message = port_.problem.message();
    check.Add(unusable_,
              absl::StrCat("the installed providers do not match: ",
                           message.substr(0, message.find(';'))),
              "install the ibverbs-providers, or the vendor's, that goes with the kernel driver");
  }

  void JudgeState(const std::string& netdev) const {
    const bool ethernet = port_.state.gids.link_layer == LinkLayer::kEthernet;
    if (port_.state.active) {
      About("port_state").Pass(ethernet ? "active, Ethernet" : "active, InfiniBand");
    } else {
      About("port_state")
          .Add(unusable_, "the port is down",
               ethernet ? "check its cable, and that `ip address` shows its interface up and with "
                          "an address; or leave the port out with --device"
                        : "check its cable, and that a subnet manager is running");
    }
    const uint64_t downs = std::max(port_.link_downs, Find(netdev).link_downs);
    if (downs <= kUsualLinkDowns) return;
    About("flaps").Warn(absl::StrCat("the link has gone down ", downs, " times since it was made"),
                        "see when in `rdmactl events` or `dmesg`; if it goes on, change the cable "
                        "or transceiver");
  }

  void JudgeGid(const GidChoice& choice) const {
    const Check check = About("gid");
    const std::string explain = "see `rdmactl devices --explain`";
    if (!choice.chosen.ok()) return check.Explain(unusable_, choice.chosen.status(), explain);
    const GidEntry& entry = *choice.chosen;
    for (const std::string& warning : choice.warnings) {
      check.Explain(kWarning, absl::UnknownError(warning), explain);
    }
    std::string found = absl::StrCat(ToIpString(entry.gid), ", ", ToString(entry.protocol));
    if (port_.state.gids.link_layer == LinkLayer::kInfiniBand) return check.Pass(found);

    absl::StrAppend(&found, ", on ", entry.netdev);
    if (const std::string kind = Find(entry.netdev).kind; !port_.soft && IsTunnel(kind)) {
      return check.Warn(absl::StrCat(found, ", which is a ", kind, " tunnel"),
                        "select the port's own interface with --device netdev=INTERFACE");
    }
    if (!choice.warnings.empty()) return;
    if (!entry.gid.IsIpv4()) found += "; IPv6 only, so peers need IPv6 too";
    const auto foreign = std::ranges::count_if(port_.state.gids.entries, [](const GidEntry& other) {
      return !other.gid.IsZero() && other.netdev.empty();
    });
    if (foreign != 0) absl::StrAppend(&found, "; left out ", foreign, " of other namespaces");
    check.Pass(found);
  }

  void JudgeErrors() const {
    std::map<std::string, uint64_t> risen = port_.errors;
    std::erase_if(risen, [](const auto& counter) { return counter.second == 0; });
    if (risen.empty()) return;
    About("port_errors")
        .Warn(absl::StrJoin(risen, ", ", absl::PairFormatter(" ")),
              "if they still rise: errors mean a bad cable or transceiver, and the others "
              "congestion or loss, which --traffic-class may avoid");
  }

  void JudgeMtu(const GidEntry& source) const {
    const uint32_t mtu = port_.state.mtu;
    const uint32_t link = Find(source.netdev).mtu;
    const uint32_t packet = mtu + (source.gid.IsIpv4() ? kIpv4Headers : kIpv6Headers);
    const std::string found = absl::StrCat(mtu, " bytes, and ", source.netdev, " has ", link);
    if (packet > link) {
      return About("mtu").Fail(
          absl::StrCat(found, ", too small for packets of ", packet),
          absl::StrCat("run `ip link set ", source.netdev, " mtu ", mtu + kHeaderRoom,
                       "`, or lower the MTU of the interface below it"));
    }
    if (mtu < kLargestMtu && 2 * mtu + kHeaderRoom <= link) {
      return About("mtu").Warn(found + ", which would allow more",
                               "raise the MTU of the interface below it, or the adapter's limit");
    }
    About("mtu").Pass(found);
  }

  void JudgeBond(const std::string& netdev) const {
    const std::string bond = Find(netdev).kind == "bond" ? netdev : Find(netdev).lower;
    if (Find(bond).kind != "bond") return;
    size_t legs = 0;
    size_t running = 0;
    for (const auto& [name, interface] : facts_.network.interfaces) {
      legs += interface.master == bond ? 1 : 0;
      running += interface.master == bond && interface.running ? 1 : 0;
    }
    const std::string found = absl::StrCat(bond, " has ", running, " of ", legs, " legs up");
    if (running == legs && legs > 1) return About("bond").Pass(found);
    About("bond").Warn(found, "find the missing leg in /proc/net/bonding/" + bond +
                                  ", and check its cable and switch port");
  }

  // Linux answers ARP for any of its addresses on any interface, and routes by destination alone.
  void JudgeSubnet(const GidEntry& source) const {
    if (source.gid.IsLoopback() || source.gid.IsLinkLocal()) return;
    const Interface own = Find(source.netdev);
    const auto vrf = [&](const Interface& interface) {
      return Find(interface.master).kind == "vrf" ? interface.master : "";
    };
    std::set<std::string> others;
    bool arp_is_safe = own.arp_announce == 2 || own.arp_filter != 0;
    for (const device::InterfaceAddress& address : facts_.network.addresses) {
      if (address.netdev == source.netdev || !Covers(source, address.gid)) continue;
      const Interface other = Find(address.netdev);
      // A lone address, as on a dummy interface, brings no route to the subnet.
      const bool lone = address.prefix_length == (address.gid.IsIpv4() ? 32 : 128);
      if (lone || !other.running || vrf(other) != vrf(own)) continue;
      others.insert(address.netdev);
      arp_is_safe &= other.arp_ignore == 1 || other.arp_ignore == 2 || other.arp_filter != 0;
    }
    const Check check = About("shared_subnet");
    if (others.empty()) return check.Pass(source.netdev + " is alone in its subnet");

    std::vector<std::string> remedies;
    if (source.gid.IsIpv4() && !arp_is_safe) {
      remedies.emplace_back(
          "set the sysctls net.ipv4.conf.all.arp_ignore=1 and net.ipv4.conf.all.arp_announce=2");
    }
    if (std::ranges::none_of(facts_.network.source_rules,
                             [&](const GidEntry& rule) { return Covers(rule, source.gid); })) {
      remedies.push_back(absl::StrCat("add `ip rule add from ", ToIpString(source.gid),
                                      " table N`, with the subnet's route over ", source.netdev,
                                      " in table N"));
    } else if (const auto exit = facts_.network.wrong_exits.find(ToIpString(source.gid));
               exit != facts_.network.wrong_exits.end()) {
      remedies.push_back(absl::StrCat("put the subnet's route over ", source.netdev,
                                      " in the table of the rule for ", exit->first,
                                      ", whose packets now leave by ", exit->second,
                                      " (a link that goes down empties its table)"));
    }
    const std::string found =
        absl::StrCat(source.netdev, " shares its subnet with ", absl::StrJoin(others, ", "));
    if (remedies.empty()) return check.Pass(found + ", and ARP and routing keep them apart");
    check.Warn(found + ", so its packets can take the wrong port",
               "give each port a subnet of its own, or " + absl::StrJoin(remedies, ", and "));
  }

  const Facts& facts_;
  const Port& port_;
  const Level unusable_;
  v1::DoctorReport& report_;
};

}  // namespace

void JudgePorts(const Facts& facts, v1::DoctorReport& report) {
  std::map<uint32_t, std::string> mtus;  // Of the usable ports, with one that has it.
  for (const Port& port : facts.ports) {
    if (Source(port)) mtus.emplace(port.state.mtu, port.name);
  }
  // Many adapters have a second port that nobody means to use.
  const Level unusable = facts.ports_named || mtus.empty() ? kFailure : kWarning;
  for (const Port& port : facts.ports) PortJudge(facts, port, unusable, report).Run();
  if (mtus.size() > 1) {
    Check(report, "mtu")
        .Warn("the ports differ: " + absl::StrJoin(mtus, ", ", absl::PairFormatter(" on ")),
              "give their interfaces one MTU, with `ip link set INTERFACE mtu N`");
  }
  if (!facts.network.problem.ok()) {
    Check(report, "interfaces").Skip(std::string(facts.network.problem.message()));
  }
}

}  // namespace rdmad::doctor
