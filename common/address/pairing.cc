#include "common/address/pairing.h"

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad {
namespace {

using GidBytes = decltype(Gid::bytes);

// The greater wins. The last two only break ties, and read the same from both ends.
struct RankedPair {
  Pairing pairing;
  bool works = false;
  bool joined = false;      // A label, a subnet or the routing table says that the two ports are.
  uint32_t speed_mbps = 0;  // 0 unless they are joined.
  bool same_subnet = false;
  size_t place = 0;  // Of the address among its port's.
  int shared_bits = 0;
  std::pair<GidBytes, GidBytes> gids;

  friend bool operator>(const RankedPair& a, const RankedPair& b) {
    return std::tie(a.works, a.joined, a.speed_mbps, a.pairing.affinity, a.same_subnet, b.place,
                    a.shared_bits, b.gids) > std::tie(b.works, b.joined, b.speed_mbps,
                                                      b.pairing.affinity, b.same_subnet, a.place,
                                                      b.shared_bits, a.gids);
  }
};

// `has_rivals`: only then is the routing table worth asking.
void FillRank(RankedPair& pair, const LocalPort& local, const PortAddress& remote,
              bool has_rivals) {
  const Gid& peer = pair.pairing.address.gid;
  const GidEntry* source = BestGid(*local.gids, {peer, remote.address.protocol, local.netdev});
  if (source == nullptr) return;
  pair.works = local.usable;
  pair.same_subnet = InSubnet(*source, peer);
  pair.shared_bits = CommonPrefixBits(source->gid, peer);
  pair.gids = std::minmax(source->gid.bytes, peer.bytes);
  Affinity& affinity = pair.pairing.affinity;
  affinity = pair.same_subnet ? Affinity::kSameSubnet : Affinity::kRouted;
  if (!local.rail.empty() && local.rail == remote.rail) affinity = Affinity::kSameRail;
  pair.joined = affinity != Affinity::kRouted ||
                (has_rivals && IsRoutedByItsInterface(*local.gids, *source, peer));
  if (!pair.joined) return;
  pair.speed_mbps =
      remote.speed_mbps != 0 ? std::min(local.speed_mbps, remote.speed_mbps) : local.speed_mbps;
}

bool IsOurs(std::span<const LocalPort> local, const Gid& gid) {
  return std::ranges::any_of(local, [&](const LocalPort& port) {
    return std::ranges::count(port.gids->entries, gid, &GidEntry::gid) != 0;
  });
}

// A dead port takes all its pairs with it, so the best few must not all have it.
std::vector<Pairing> Spread(std::vector<RankedPair> ranked) {
  std::vector<Pairing> chosen{ranked.front().pairing};
  ranked.erase(ranked.begin());
  std::erase_if(ranked,
                [](const RankedPair& each) { return each.pairing.affinity == Affinity::kNoRoute; });
  const auto take = [&](auto wanted) {
    std::erase_if(ranked, [&](const RankedPair& each) {
      if (chosen.size() == kMaxPairings || !wanted(each)) return false;
      chosen.push_back(each.pairing);
      return true;
    });
  };
  take([&](const RankedPair& each) {
    return each.joined && std::ranges::none_of(chosen, [&](const Pairing& other) {
             return other.local == each.pairing.local || other.remote == each.pairing.remote;
           });
  });
  // Ports of separate InfiniBand fabrics all look joined, so one of ours tries each of the peer's.
  take([&](const RankedPair& each) {
    return each.joined && each.pairing.local == chosen.front().local;
  });
  take([](const RankedPair&) { return true; });
  return chosen;
}

template <typename Ports>
std::string RailsOf(const Ports& ports) {
  std::set<std::string> rails;
  for (const auto& port : ports) rails.insert(port.rail);
  return absl::StrJoin(rails, ", ");
}

}  // namespace

absl::StatusOr<std::vector<Pairing>> RankPairs(std::span<const LocalPort> local,
                                               std::span<const PortAddress> remote) {
  const bool has_rivals = local.size() * remote.size() > 1 || !remote.front().other_gids.empty();
  std::vector<RankedPair> ranked;
  for (size_t i = 0; i < local.size(); ++i) {
    for (size_t j = 0; j < remote.size(); ++j) {
      const std::string& ours = local[i].rail;
      const std::string& theirs = remote[j].rail;
      if (!ours.empty() && !theirs.empty() && ours != theirs) continue;
      for (size_t place = 0; place <= remote[j].other_gids.size(); ++place) {
        RankedPair pair{.pairing = {i, j, Affinity::kNoRoute, remote[j].address}, .place = place};
        if (place != 0) pair.pairing.address.gid = remote[j].other_gids[place - 1];
        // One that we have too is an anycast address, and would lead back here.
        if (place != 0 && IsOurs(local, pair.pairing.address.gid)) continue;
        FillRank(pair, local[i], remote[j], has_rivals);
        ranked.push_back(pair);
      }
    }
  }
  std::ranges::stable_sort(ranked, std::greater<>());
  if (!ranked.empty()) return Spread(std::move(ranked));
  return absl::FailedPreconditionError(absl::StrCat(
      "the peer is on rail ", RailsOf(remote), " and this end on rail ", RailsOf(local),
      "; use a port of the peer's rail, or correct the labels in --device SPEC,rail=LABEL"));
}

absl::StatusOr<Pairing> PairPorts(std::span<const LocalPort> local,
                                  std::span<const PortAddress> remote) {
  RDMAD_ASSIGN_OR_RETURN(const std::vector<Pairing> pairs, RankPairs(local, remote));
  return pairs.front();
}

size_t ChooseSharedPort(std::span<const LocalPort> local,
                        std::span<const std::vector<PortAddress>> peers) {
  // The least wins. Hosts that know no peer yet agree through the last four.
  const auto rank = [&](const LocalPort& port) {
    int affinity = 0;
    for (const std::vector<PortAddress>& peer : peers) {
      const absl::StatusOr<Pairing> pairing = PairPorts({&port, 1}, peer);
      if (pairing.ok()) affinity += static_cast<int>(pairing->affinity);
    }
    const GidEntry* own = BestGid(*port.gids, {.netdev = port.netdev});
    const Gid gid = own != nullptr ? own->gid : Gid();
    return std::tuple(!port.usable, -affinity, -int64_t{port.speed_mbps}, gid.IsLoopback(),
                      port.rail, gid.bytes);
  };
  std::vector<decltype(rank(local.front()))> ranks;
  for (const LocalPort& port : local) ranks.push_back(rank(port));
  return std::min_element(ranks.begin(), ranks.end()) - ranks.begin();
}

absl::Status ValidatePorts(const Address& address, std::span<const PortAddress> ports) {
  RDMAD_RETURN_IF_ERROR(CheckRange("the number of ports", ports.size(), kMaxPorts));
  if (!ports.empty() && ports.front().address != address) {
    return absl::InvalidArgumentError("the first port differs from the address; make them equal");
  }
  for (const PortAddress& port : ports) {
    RDMAD_RETURN_IF_ERROR(ValidateDestination(port.address));
    RDMAD_RETURN_IF_ERROR(
        CheckRange("the number of a port's other GIDs", port.other_gids.size(), kMaxOtherGids));
    for (const Gid& gid : port.other_gids) {
      RDMAD_RETURN_IF_ERROR(ValidatePort({.gid = gid}));
      if (gid.IsLoopback() == port.address.gid.IsLoopback()) continue;
      return absl::InvalidArgumentError(
          "a port has both loopback and other addresses; give them as two ports");
    }
    if (!port.rail.empty()) RDMAD_RETURN_IF_ERROR(ValidateName("rail label", port.rail));
    if (port.address.incarnation != address.incarnation || port.address.qkey != address.qkey) {
      return absl::InvalidArgumentError(
          "the ports of one member differ in Q_Key or incarnation; give them all the same");
    }
  }
  return absl::OkStatus();
}

}  // namespace rdmad
