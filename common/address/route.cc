#include "common/address/route.h"

#include <algorithm>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace rdmad {
namespace {

constexpr uint32_t kMaxFlowLabel = 0xfffff;
constexpr uint32_t kMaxRoceServiceLevel = 7;
constexpr uint32_t kMaxPathBits = 0x7f;
constexpr uint32_t kMaxStaticRate = 0x3f;
constexpr uint8_t kEcnMask = 0x03;
constexpr uint8_t kEct0 = 0x02;
constexpr int kSubnetPrefixBits = 64;

absl::Status CheckServiceLevel(uint32_t level, LinkLayer link_layer) {
  return link_layer == LinkLayer::kEthernet
             ? CheckRange("on RoCE, service level (sl)", level, kMaxRoceServiceLevel)
             : CheckRange("service level (sl)", level, kMaxServiceLevel);
}

// A forced index skips the ranking, but not the checks that tell whether the entry can work.
absl::StatusOr<GidEntry> ForcedSource(const GidTable& table, const GidQuery& query,
                                      uint32_t index) {
  const auto refuse = [&](const std::string& reason) {
    return absl::InvalidArgumentError(
        absl::StrCat("GID index ", index, " of ", table.port_name, " cannot be used: ", reason,
                     "; leave the index out, or take one from `rdmactl devices --explain`"));
  };
  const auto found = std::find_if(table.entries.begin(), table.entries.end(),
                                  [&](const GidEntry& entry) { return entry.index == index; });
  if (found == table.entries.end()) return refuse("the table has no such entry");

  GidTable alone{table.port_name, table.link_layer, {*found}, table.shows_netdevs};
  alone.entries[0].index = 0;  // The only one that InfiniBand would choose.
  const GidChoice choice = ChooseGid(alone, query);
  if (!choice.chosen.ok()) return refuse(choice.verdicts[0].reason);
  return *found;
}

// Inside one subnet the LID is enough, and a GRH is sent only if something needs its fields.
absl::Status AddInfiniBandFields(const Address& destination, const RouteOptions& options,
                                 bool grh_required, Route& route) {
  if (destination.lid == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("InfiniBand needs the LID of ", ToString(destination.gid),
                     "; add lid=N to the address (`ibv_devinfo` shows it as port_lid)"));
  }
  const bool other_subnet = !destination.gid.IsZero() &&
                            CommonPrefixBits(destination.gid, route.source) < kSubnetPrefixBits;
  const bool needs_grh = grh_required || other_subnet || options.flow_label != 0 ||
                         route.traffic_class != 0 || options.hop_limit != 0;
  route.global = options.global.value_or(needs_grh);
  if (needs_grh && !route.global) {
    return absl::InvalidArgumentError(absl::StrCat(grh_required ? "every packet of this port"
                                                   : other_subnet
                                                       ? "a peer in another subnet"
                                                       : "a flow label, traffic class or hop limit",
                                                   " needs a GRH; leave `global` unset"));
  }
  if (route.global && destination.gid.IsZero()) {
    return absl::InvalidArgumentError("a GRH needs the peer's GID; add it to the address");
  }
  route.protocol = Protocol::kInfiniBand;
  route.destination_lid = destination.lid;
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateRouteOptions(const RouteOptions& options, LinkLayer link_layer) {
  RDMAD_RETURN_IF_ERROR(CheckRange("flow label", options.flow_label, kMaxFlowLabel));
  RDMAD_RETURN_IF_ERROR(CheckRange("traffic class", options.traffic_class, UINT8_MAX));
  RDMAD_RETURN_IF_ERROR(CheckRange("hop limit", options.hop_limit, UINT8_MAX));
  RDMAD_RETURN_IF_ERROR(CheckServiceLevel(options.service_level.value_or(0), link_layer));
  RDMAD_RETURN_IF_ERROR(
      CheckRange("static rate (an ibv_rate code)", options.static_rate, kMaxStaticRate));
  if (link_layer == LinkLayer::kInfiniBand) {
    return CheckRange("path bits", options.path_bits, kMaxPathBits);
  }
  if (options.path_bits != 0) {
    return absl::InvalidArgumentError("path bits apply only to InfiniBand; leave them out on RoCE");
  }
  if (!options.global.value_or(true)) {
    return absl::InvalidArgumentError("every RoCE route needs a GRH; leave `global` unset");
  }
  return absl::OkStatus();
}

absl::StatusOr<Route> PlanRoute(const GidTable& table, const Address& destination,
                                const RouteOptions& options, const std::string& netdev) {
  RDMAD_RETURN_IF_ERROR(ValidateRouteOptions(options, table.link_layer));
  RDMAD_RETURN_IF_ERROR(ValidatePort(destination));
  if (table.link_layer == LinkLayer::kEthernet && destination.gid.IsZero()) {
    return absl::InvalidArgumentError(absl::StrCat(
        table.port_name, " is RoCE, where a LID alone reaches nothing; give the peer's GID"));
  }
  const uint32_t service_level = options.service_level.value_or(
      destination.service_level != 0 ? destination.service_level : table.defaults.service_level);
  RDMAD_RETURN_IF_ERROR(CheckServiceLevel(service_level, table.link_layer));

  const GidQuery query{destination.gid, destination.protocol, netdev};
  RDMAD_ASSIGN_OR_RETURN(const GidEntry source, options.gid_index
                                                    ? ForcedSource(table, query, *options.gid_index)
                                                    : ChooseGid(table, query).chosen);
  Route route;
  route.destination = destination.gid;
  route.source = source.gid;
  route.source_index = source.index;
  route.netdev = source.netdev;
  route.protocol = source.protocol;
  route.flow_label = options.flow_label;
  route.traffic_class =
      options.traffic_class != 0 ? options.traffic_class : table.defaults.traffic_class;
  route.hop_limit = options.hop_limit != 0 ? options.hop_limit : kDefaultHopLimit;
  route.service_level = service_level;
  route.path_bits = options.path_bits;
  route.static_rate = options.static_rate;
  if (table.link_layer == LinkLayer::kInfiniBand) {
    RDMAD_RETURN_IF_ERROR(
        AddInfiniBandFields(destination, options, table.defaults.grh_required, route));
  }
  if (route.protocol == Protocol::kRoceV2) {
    // Cleared first: ECT(0) on top of ECT(1) would read as "congestion seen".
    route.traffic_class = (route.traffic_class & ~kEcnMask) | kEct0;
  }
  return route;
}

Route WithFlowLabel(Route route) {
  thread_local absl::BitGen random;
  if (route.flow_label == 0) {
    route.flow_label = absl::Uniform<uint32_t>(absl::IntervalClosed, random, 1, kMaxFlowLabel);
  }
  return route;
}

absl::Status CheckRouted(const GidTable& table, const Route& route) {
  if (table.routes == nullptr || route.destination.IsLinkLocal()) return absl::OkStatus();
  const std::optional<RouteTable::Answer> found =
      table.routes->Find(route.destination, route.source, route.netdev);
  if (!found || !found->netdev.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("this host has no route to ", ToString(route),
                                                    "; add one with `ip route add`, or give the ",
                                                    "two hosts addresses in one subnet"));
}

std::string ToString(const Route& route) {
  std::string text = route.destination.IsZero() ? "" : ToIpString(route.destination) + " ";
  if (route.destination_lid != 0) absl::StrAppend(&text, "LID ", route.destination_lid, " ");
  absl::StrAppend(&text, "from ", ToIpString(route.source));
  if (!route.netdev.empty()) absl::StrAppend(&text, " on ", route.netdev);
  return text;
}

}  // namespace rdmad
