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
struct PairRank {
  bool works = false;
  Affinity affinity = Affinity::kNoRoute;
  bool same_subnet = false;
  int shared_bits = 0;
  std::pair<GidBytes, GidBytes> gids;

  friend bool operator>(const PairRank& a, const PairRank& b) {
    return std::tie(a.works, a.affinity, a.same_subnet, a.shared_bits, b.gids) >
           std::tie(b.works, b.affinity, b.same_subnet, b.shared_bits, a.gids);
  }
};

PairRank RankPair(const LocalPort& local, const PortAddress& remote) {
  const Gid& peer = remote.address.gid;
  const GidEntry* source = BestGid(*local.gids, {peer, remote.address.protocol, local.netdev});
  if (source == nullptr) return {};
  PairRank rank{.works = local.usable,
                .same_subnet = InSubnet(*source, peer),
                .shared_bits = CommonPrefixBits(source->gid, peer),
                .gids = std::minmax(source->gid.bytes, peer.bytes)};
  rank.affinity = rank.same_subnet ? Affinity::kSameSubnet : Affinity::kRouted;
  if (!local.rail.empty() && local.rail == remote.rail) rank.affinity = Affinity::kSameRail;
  return rank;
}

template <typename Ports>
std::string RailsOf(const Ports& ports) {
  std::set<std::string> rails;
  for (const auto& port : ports) rails.insert(port.rail);
  return absl::StrJoin(rails, ", ");
}

}  // namespace

absl::StatusOr<Pairing> PairPorts(std::span<const LocalPort> local,
                                  std::span<const PortAddress> remote) {
  std::optional<PairRank> best;
  Pairing pairing;
  for (size_t i = 0; i < local.size(); ++i) {
    for (size_t j = 0; j < remote.size(); ++j) {
      const std::string& ours = local[i].rail;
      const std::string& theirs = remote[j].rail;
      if (!ours.empty() && !theirs.empty() && ours != theirs) continue;
      const PairRank rank = RankPair(local[i], remote[j]);
      if (best && !(rank > *best)) continue;
      best = rank;
      pairing = {i, j, rank.affinity};
    }
  }
  if (best) return pairing;
  return absl::FailedPreconditionError(absl::StrCat(
      "the peer is on rail ", RailsOf(remote), " and this end on rail ", RailsOf(local),
      "; use a port of the peer's rail, or correct the labels in --device SPEC,rail=LABEL"));
}

size_t ChooseSharedPort(std::span<const LocalPort> local,
                        std::span<const std::vector<PortAddress>> peers) {
  // The least wins. Hosts that know no peer yet agree through the last three.
  const auto rank = [&](const LocalPort& port) {
    int affinity = 0;
    for (const std::vector<PortAddress>& peer : peers) {
      const absl::StatusOr<Pairing> pairing = PairPorts({&port, 1}, peer);
      if (pairing.ok()) affinity += static_cast<int>(pairing->affinity);
    }
    const GidEntry* own = BestGid(*port.gids, {.netdev = port.netdev});
    const Gid gid = own != nullptr ? own->gid : Gid();
    return std::tuple(!port.usable, -affinity, gid.IsLoopback(), port.rail, gid.bytes);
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
    if (!port.rail.empty()) RDMAD_RETURN_IF_ERROR(ValidateName("rail label", port.rail));
    if (port.address.incarnation != address.incarnation || port.address.qkey != address.qkey) {
      return absl::InvalidArgumentError(
          "the ports of one member differ in Q_Key or incarnation; give them all the same");
    }
  }
  return absl::OkStatus();
}

}  // namespace rdmad
