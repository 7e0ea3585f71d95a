#include "common/address/gid_choice.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace rdmad {
namespace {

constexpr int kIpv4MappedBits = 96;

const char* Family(const Gid& gid) { return gid.IsIpv4() ? "IPv4" : "IPv6"; }

std::string Scope(const Gid& gid) {
  if (gid.IsLoopback()) return "loopback";
  return gid.IsLinkLocal() ? "link-local" : "routable";
}

// In bits of the family that the two share.
int SharedBits(const Gid& a, const Gid& b) {
  return CommonPrefixBits(a, b) - (a.IsIpv4() ? kIpv4MappedBits : 0);
}

// Saved tables have no prefix lengths. Taking the longest common prefix instead would let chance
// pick the interface for a routed peer, so only the customary subnet counts as evidence.
int PrefixLength(const GidEntry& entry) {
  return entry.prefix_length.value_or(entry.gid.IsIpv4() ? 24 : 64);
}

bool IsUsable(const GidTable& table, const GidEntry& entry) {
  return !entry.gid.IsZero() && (!entry.netdev.empty() || !table.shows_netdevs);
}

// Why the entry cannot serve the query at all; empty if it can.
std::string Objection(const GidTable& table, const GidEntry& entry, const GidQuery& query) {
  if (entry.gid.IsZero()) return "empty slot";
  if (!IsUsable(table, entry)) return "its interface is not in this network namespace";
  if (!query.netdev.empty() && table.shows_netdevs && entry.netdev != query.netdev) {
    return absl::StrCat("not on ", query.netdev);
  }
  if (query.peer && entry.gid.IsIpv4() != query.peer->IsIpv4()) {
    return absl::StrCat(Family(entry.gid), ", and the peer is ", Family(*query.peer));
  }
  if (query.peer && Scope(entry.gid) != Scope(*query.peer)) {
    return absl::StrCat(Scope(entry.gid), ", and the peer is ", Scope(*query.peer));
  }
  if (query.peer_protocol != Protocol::kUnspecified && entry.protocol != Protocol::kUnspecified &&
      entry.protocol != query.peer_protocol) {
    return absl::StrCat(ToString(entry.protocol), ", and the peer uses ",
                        ToString(query.peer_protocol));
  }
  return "";
}

// The preferences in order; the greater rank wins.
using Rank = std::array<int64_t, 9>;
constexpr const char* kWhyLost[] = {"is where the routing table sends packets for the peer",
                                    "is a better match for the peer's subnet",
                                    "is not link-local",
                                    "is RoCE v2",
                                    "is IPv4",
                                    "is a more lasting address",
                                    "is the routing table's own choice of source",
                                    "is on the port's own interface",
                                    "is as good and has a lower index"};

// The interface of the lowest usable entry. VLANs and tunnels above it come later in the table.
std::string OwnNetdev(const GidTable& table) {
  const GidEntry* lowest = nullptr;
  for (const GidEntry& entry : table.entries) {
    if (IsUsable(table, entry) && (lowest == nullptr || entry.index < lowest->index)) {
      lowest = &entry;
    }
  }
  return lowest == nullptr ? "" : lowest->netdev;
}

// Ranks the entries that have no objection.
class Ranking {
 public:
  Ranking(const GidTable& table, const GidQuery& query)
      : table_(table), query_(query), own_netdev_(OwnNetdev(table)) {
    if (table.routes == nullptr || !query.peer || query.peer->IsLinkLocal()) return;
    const GidEntry* first = nullptr;
    // With one address to choose from, the kernel need not be asked.
    for (const GidEntry& entry : table.entries) {
      if (!Objection(table, entry, query).empty()) continue;
      if (first == nullptr) first = &entry;
      if (first->gid == entry.gid && first->netdev == entry.netdev) continue;
      route_ = table.routes->Find(*query.peer, {}, first->netdev);
      return;
    }
  }

  Rank operator()(const GidEntry& entry) const {
    return {Routing(entry),
            query_.peer && InSubnet(entry, *query_.peer) ? PrefixLength(entry) : -1,
            !entry.gid.IsLinkLocal(),
            entry.protocol == Protocol::kRoceV2,
            entry.gid.IsIpv4(),
            static_cast<int64_t>(entry.tenure),
            route_ && route_->source == entry.gid,
            entry.netdev == own_netdev_,
            -int64_t{entry.index}};
  }

 private:
  // The kernel prefers temporary IPv6 addresses, so its whole subnet ranks with its choice.
  int Routing(const GidEntry& entry) const {
    if (!route_) return 0;
    if (route_->netdev == entry.netdev && InSubnet(entry, route_->source)) return 2;
    return IsRoutedByItsInterface(table_, entry, *query_.peer) ? 1 : 0;  // By an `ip rule`.
  }

  const GidTable& table_;
  const GidQuery& query_;
  const std::string own_netdev_;
  std::optional<RouteTable::Answer> route_;
};

std::string WhyChosen(const GidEntry& entry, const GidQuery& query) {
  std::vector<std::string> merits;
  if (query.peer && InSubnet(entry, *query.peer)) {
    merits.push_back(entry.prefix_length ? "in the peer's subnet"
                                         : absl::StrCat("in the peer's /", PrefixLength(entry)));
  }
  merits.push_back(absl::StrCat(Scope(entry.gid), " ", Family(entry.gid)));
  if (entry.protocol != Protocol::kUnspecified) merits.push_back(ToString(entry.protocol));
  return absl::StrCat("best entry: ", absl::StrJoin(merits, ", "));
}

absl::Status NothingFits(const GidTable& table, const GidQuery& query) {
  std::string netdev = query.netdev.empty() ? OwnNetdev(table) : query.netdev;
  if (netdev.empty()) netdev = "the port's interface";
  const auto any_fits = [&](const GidQuery& relaxed) {
    return std::any_of(table.entries.begin(), table.entries.end(), [&](const GidEntry& entry) {
      return Objection(table, entry, relaxed).empty();
    });
  };
  const auto fail = [&](const auto&... parts) {
    return absl::FailedPreconditionError(absl::StrCat(table.port_name, " has no ", parts...));
  };

  if (!any_fits({.netdev = query.netdev})) {
    return fail("usable GID on ", netdev,
                "; bring it up with an IP address, in the network namespace that rdmad runs in");
  }
  if (!query.peer || any_fits({.peer = query.peer, .netdev = query.netdev})) {
    return fail(ToString(query.peer_protocol), " GID on ", netdev, " for ",
                query.peer ? ToIpString(*query.peer) : "the peer",
                "; both ends must use the same protocol, so enable it here or use another address "
                "of the peer");
  }
  const Gid& peer = *query.peer;
  const bool only_loopback = std::all_of(
      table.entries.begin(), table.entries.end(),
      [&](const GidEntry& entry) { return !IsUsable(table, entry) || entry.gid.IsLoopback(); });
  std::string remedy =
      absl::StrCat("give ", netdev, " such an address, or use another of the peer");
  if (only_loopback && !peer.IsLoopback()) {
    remedy =
        "a loopback address reaches only this host, so start rdmad with --device "
        "soft:INTERFACE, or with an RDMA device";
  } else if (peer.IsLoopback() && !only_loopback) {
    remedy =
        "the peer is on loopback, so start its rdmad with --device soft:INTERFACE, or with an "
        "RDMA device";
  }
  return fail(Scope(peer), " ", Family(peer), " GID on ", netdev, " to reach ", ToIpString(peer),
              "; ", remedy);
}

std::vector<std::string> Warnings(const GidTable& table, const GidQuery& query,
                                  const GidEntry& chosen) {
  std::vector<std::string> warnings;
  if (chosen.protocol == Protocol::kRoceV1) {
    warnings.emplace_back(
        "the chosen entry is RoCE v1, which cannot cross a router or talk to RoCE v2; enable v2 on "
        "both ends if they have it");
  }
  if (chosen.gid.IsLinkLocal()) {
    warnings.push_back(absl::StrCat(
        "the chosen entry is link-local, and reaches only link-local peers on the same link; give ",
        chosen.netdev.empty() ? "the interface" : chosen.netdev, " a routable address"));
  }
  const GidEntry* closer = nullptr;
  bool has_rival = false;
  for (const GidEntry& entry : table.entries) {
    if (entry.gid == chosen.gid || !Objection(table, entry, query).empty()) continue;
    has_rival |= entry.gid.IsLinkLocal() == chosen.gid.IsLinkLocal();
    if (query.peer && !entry.prefix_length &&
        SharedBits(entry.gid, *query.peer) >
            SharedBits((closer == nullptr ? chosen : *closer).gid, *query.peer)) {
      closer = &entry;
    }
  }
  if (closer != nullptr) {
    warnings.push_back(absl::StrCat("prefix lengths are not known, so /", PrefixLength(*closer),
                                    " was assumed; ", ToIpString(closer->gid),
                                    " shares more leading bits with the peer (",
                                    SharedBits(closer->gid, *query.peer),
                                    "), and wins if `ip address` shows it alone in the "
                                    "peer's subnet"));
  }
  if (has_rival && !table.shows_netdevs) {
    warnings.emplace_back(
        "this table names no interfaces, so an entry of a tunnel or of another network namespace "
        "cannot be told from the port's own; show_gids names them");
  }
  return warnings;
}

bool IsRocePeer(const GidQuery& query) {
  return query.peer_protocol == Protocol::kRoceV1 || query.peer_protocol == Protocol::kRoceV2 ||
         (query.peer && query.peer->IsIpv4());
}

GidChoice ChooseOnInfiniBand(const GidTable& table, const GidQuery& query) {
  GidChoice choice{absl::FailedPreconditionError(
      absl::StrCat(table.port_name, " has no GID at index 0; check that the port is up and that a ",
                   "subnet manager is running"))};
  const bool roce_peer = IsRocePeer(query);
  if (roce_peer) {
    choice.chosen = absl::FailedPreconditionError(absl::StrCat(
        table.port_name, " is InfiniBand, and the peer's address is RoCE; use an Ethernet port, ",
        "or the peer's InfiniBand address"));
  }
  for (const GidEntry& entry : table.entries) {
    GidVerdict& verdict = choice.verdicts.emplace_back(GidVerdict{entry});
    if (entry.gid.IsZero()) {
      verdict.reason = "empty slot";
    } else if (roce_peer) {
      verdict.reason = "InfiniBand, and the peer uses RoCE";
    } else {
      verdict.reason = "InfiniBand uses index 0";
      verdict.chosen = entry.index == 0;
      if (verdict.chosen) choice.chosen = entry;
    }
  }
  return choice;
}

GidChoice ChooseOnEthernet(const GidTable& table, const GidQuery& query) {
  const Ranking rank(table, query);
  GidChoice choice;
  const GidEntry* best = BestGid(table, query);
  for (const GidEntry& entry : table.entries) {
    choice.verdicts.push_back({entry, false, Objection(table, entry, query)});
  }
  if (best == nullptr) {
    choice.chosen = NothingFits(table, query);
    return choice;
  }

  const Rank best_rank = rank(*best);
  for (GidVerdict& verdict : choice.verdicts) {
    if (!verdict.reason.empty()) continue;
    const Rank own_rank = rank(verdict.entry);
    const size_t rule =
        std::mismatch(own_rank.begin(), own_rank.end(), best_rank.begin()).first - own_rank.begin();
    verdict.chosen = rule == own_rank.size();
    verdict.reason = verdict.chosen ? WhyChosen(*best, query)
                                    : absl::StrCat("entry ", best->index, " ", kWhyLost[rule]);
  }
  choice.chosen = *best;
  choice.warnings = Warnings(table, query, *best);
  return choice;
}

}  // namespace

bool IsRoutedByItsInterface(const GidTable& table, const GidEntry& entry, const Gid& peer) {
  if (table.routes == nullptr) return false;
  const std::optional<RouteTable::Answer> route = table.routes->Find(peer, entry.gid, entry.netdev);
  return route && route->netdev == entry.netdev;
}

std::vector<Gid> OtherGids(const GidTable& table, const Address& own, const std::string& netdev) {
  if (table.link_layer == LinkLayer::kInfiniBand) return {};
  std::vector<GidEntry> entries = table.entries;
  std::ranges::stable_sort(entries, std::greater<>(), &GidEntry::tenure);
  const GidQuery query{.peer_protocol = own.protocol, .netdev = netdev};
  std::vector<Gid> others;
  for (const GidEntry& entry : entries) {
    const Gid& gid = entry.gid;
    if (gid != own.gid && !gid.IsLinkLocal() && gid.IsLoopback() == own.gid.IsLoopback() &&
        Objection(table, entry, query).empty() && std::ranges::count(others, gid) == 0 &&
        others.size() < kMaxOtherGids) {
      others.push_back(gid);
    }
  }
  return others;
}

bool InSubnet(const GidEntry& entry, const Gid& peer) {
  return SharedBits(entry.gid, peer) >= PrefixLength(entry);
}

const GidEntry* BestGid(const GidTable& table, const GidQuery& query) {
  const GidEntry* best = nullptr;
  if (table.link_layer == LinkLayer::kInfiniBand) {
    for (const GidEntry& entry : table.entries) {
      if (entry.index == 0 && !entry.gid.IsZero() && !IsRocePeer(query)) best = &entry;
    }
    return best;
  }
  const Ranking rank(table, query);
  for (const GidEntry& entry : table.entries) {
    if (Objection(table, entry, query).empty() && (best == nullptr || rank(entry) > rank(*best))) {
      best = &entry;
    }
  }
  return best;
}

GidChoice ChooseGid(const GidTable& table, const GidQuery& query) {
  if (!table.problem.ok()) return {table.problem};
  GidChoice choice = table.link_layer == LinkLayer::kInfiniBand ? ChooseOnInfiniBand(table, query)
                                                                : ChooseOnEthernet(table, query);
  choice.warnings.insert(choice.warnings.begin(), table.warnings.begin(), table.warnings.end());
  return choice;
}

}  // namespace rdmad
