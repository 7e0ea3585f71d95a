#include "server/rc/rc_draft.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/os/mapping.h"

namespace rdmad::resources {
namespace {

// FNV-1a. A label would not fit in a signal.
uint32_t HashOfRail(const std::string& rail) {
  uint32_t hash = 0x811c9dc5;
  for (const char letter : rail) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x01000193;
  return rail.empty() ? 0 : hash;
}

std::string LabelOf(uint32_t hash) { return hash == 0 ? "" : absl::StrCat(hash); }

uint16_t SpeedOf(const RcDraft::Site& site) {
  return std::min<uint32_t>(site.state.speed_mbps / 100, UINT16_MAX);
}

RcSignal::Rail EndOf(const RcDraft::Site& site, const engine::RcRailSpec& rail, const Gid& gid,
                     Protocol protocol) {
  RcSignal::Rail end{.gid = gid.bytes,
                     .label = HashOfRail(site.port->rail),
                     .lid = site.state.lid,
                     .mtu = static_cast<uint16_t>(site.mtu()),
                     .speed = SpeedOf(site),
                     .protocol = protocol,
                     .more_segments = static_cast<uint8_t>(site.port->info.max_segments - 1)};
  for (size_t i = 0; i < end.qpns.size(); ++i) end.qpns[i] = rail.queue_pairs[i]->number();
  return end;
}

}  // namespace

RcDraft::RcDraft(engine::RcLinkSpec spec, size_t engine, bool with_packets, std::vector<Site> sites,
                 RcDomains& domains, runtime::Reaper& reaper)
    : spec_(std::move(spec)),
      engine_(engine),
      with_packets_(with_packets),
      sites_(std::move(sites)),
      domains_(domains),
      reaper_(reaper) {}

absl::Status RcDraft::Offer(RcSignal& request) {
  RDMAD_RETURN_IF_ERROR(OfferRail(sites_.front(), request));
  for (const Site& site : std::span(sites_).subspan(1)) {
    if (offered_.size() < engine::kMaxRails) OfferRail(site, request).IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status RcDraft::OfferRail(const Site& site, RcSignal& request) {
  const bool first = offered_.empty();
  GidQuery query{.netdev = site.port->netdev};
  if (first) query.peer = Gid{spec_.host.gid};
  RDMAD_ASSIGN_OR_RETURN(const GidEntry source, ChooseGid(site.state.gids, query).chosen);
  RDMAD_ASSIGN_OR_RETURN(engine::RcRailSpec rail, MakeRail(site));
  if (first && with_packets_) request.packet_qpn = spec_.packets.queue->number();
  request.rails[offered_.size()] = EndOf(site, rail, source.gid, source.protocol);
  offered_.emplace_back(&site, source.index);
  spec_.rails.push_back(std::move(rail));
  return absl::OkStatus();
}

absl::Status RcDraft::Finish(const RcSignal& answer) {
  std::vector<engine::RcRailSpec> rails = std::exchange(spec_.rails, {});
  for (size_t place = 0; place < answer.rails.size(); ++place) {
    const RcSignal::Rail& theirs = answer.rails[place];
    if (!theirs.used()) continue;
    if (place >= rails.size())
      return absl::InvalidArgumentError("the peer's answer makes no sense");
    const auto& [site, source] = offered_[place];
    RDMAD_ASSIGN_OR_RETURN(const Route route, PlanRoute(site->state.gids, theirs.address(),
                                                        {.gid_index = source}, site->port->netdev));
    const absl::Status connected = Connect(*site, rails[place], route, theirs, answer.packet_qpn);
    if (place == 0) RDMAD_RETURN_IF_ERROR(connected);
    rails[place].connected = connected.ok();
    spec_.rails.push_back(std::move(rails[place]));
  }
  return absl::OkStatus();
}

absl::Status RcDraft::Accept(const RcSignal& request, RcSignal& answer) {
  RDMAD_RETURN_IF_ERROR(AcceptRail(sites_.front(), request, 0, answer));
  if (with_packets_) answer.packet_qpn = spec_.packets.queue->number();
  for (size_t place = 1; place < request.rails.size(); ++place) {
    if (const Site* site = SiteFor(request.rails[place])) {
      AcceptRail(*site, request, place, answer).IgnoreError();  // The link does without it.
    }
  }
  return absl::OkStatus();
}

absl::Status RcDraft::AcceptRail(const Site& site, const RcSignal& request, size_t place,
                                 RcSignal& answer) {
  const RcSignal::Rail& theirs = request.rails[place];
  RDMAD_ASSIGN_OR_RETURN(const Route route,
                         PlanRoute(site.state.gids, theirs.address(), {}, site.port->netdev));
  RDMAD_ASSIGN_OR_RETURN(engine::RcRailSpec rail, MakeRail(site));
  RDMAD_RETURN_IF_ERROR(Connect(site, rail, route, theirs, request.packet_qpn));
  answer.rails[place] = EndOf(site, rail, route.source, route.protocol);
  spec_.rails.push_back(std::move(rail));
  return absl::OkStatus();
}

const RcDraft::Site* RcDraft::SiteFor(const RcSignal::Rail& theirs) const {
  if (!theirs.used()) return nullptr;
  const PortAddress remote{theirs.address(), LabelOf(theirs.label)};
  const Site* best = nullptr;
  Affinity closest = Affinity::kNoRoute;
  for (const Site& site : sites_) {
    const auto here = [&](const engine::RcRailSpec& rail) { return rail.port == site.port->index; };
    if (std::any_of(spec_.rails.begin(), spec_.rails.end(), here)) continue;
    const LocalPort local{&site.state.gids, site.port->netdev,
                          LabelOf(HashOfRail(site.port->rail))};
    const absl::StatusOr<Pairing> pairing = PairPorts({&local, 1}, {&remote, 1});
    if (!pairing.ok() || pairing->affinity <= closest) continue;
    // No route need join two rails.
    const Gid& peer = remote.address.gid;
    const GidEntry* source = BestGid(site.state.gids, {peer, theirs.protocol, site.port->netdev});
    if (pairing->affinity == Affinity::kRouted &&
        !IsRoutedByItsInterface(site.state.gids, *source, peer))
      continue;
    closest = pairing->affinity;
    best = &site;
  }
  return best;
}

absl::StatusOr<engine::RcRailSpec> RcDraft::MakeRail(const Site& site) {
  constexpr uint32_t kQueuePairWork =
      engine::kQueuePairsPerRail * (engine::kQueuePairSends + engine::kQueuePairReceives);
  const bool packets = with_packets_ && spec_.rails.empty();
  engine::RcRailSpec rail{.port = site.port->index};
  RDMAD_ASSIGN_OR_RETURN(const auto domain, domains_.Of(*site.port));
  RDMAD_ASSIGN_OR_RETURN(
      auto completions,
      site.port->device->CreateCompletionQueue(
          engine_, kQueuePairWork + (packets ? 2 * engine::kRcPacketDepth : 0), spec_.handle));
  rail.completions = reaper_.Adopt(std::move(completions));
  for (std::shared_ptr<device::QueuePair>& qp : rail.queue_pairs) {
    RDMAD_ASSIGN_OR_RETURN(
        auto queue,
        domain->CreateQueuePair(*rail.completions, {.send_depth = engine::kQueuePairSends,
                                                    .receive_depth = engine::kQueuePairReceives,
                                                    .reliable = true,
                                                    .segments = site.port->info.max_segments}));
    qp = reaper_.Adopt(std::move(queue), domain, rail.completions, spec_.keep_alive);
  }
  if (packets) RDMAD_RETURN_IF_ERROR(MakePackets(site, rail));
  return rail;
}

absl::Status RcDraft::MakePackets(const Site& site, const engine::RcRailSpec& rail) {
  RDMAD_ASSIGN_OR_RETURN(const auto domain, domains_.Of(*site.port));
  RDMAD_ASSIGN_OR_RETURN(os::SharedMemory shared,
                         os::SharedMemory::Create("rdmad-packets", engine::RcPacketsSpec::kBytes));
  const auto memory = reaper_.Adopt(std::make_unique<os::Mapping>(std::move(shared.mapping)));
  RDMAD_ASSIGN_OR_RETURN(auto made, domain->Register(memory->bytes()));
  const auto region = reaper_.Adopt(std::move(made), domain, memory);
  RDMAD_ASSIGN_OR_RETURN(
      auto queue,
      domain->CreateQueuePair(*rail.completions, {.send_depth = engine::kRcPacketDepth,
                                                  .receive_depth = engine::kRcPacketDepth,
                                                  .reliable = true}));
  spec_.packets = {
      reaper_.Adopt(std::move(queue), domain, rail.completions, region, spec_.keep_alive),
      {memory, memory->data()},
      region->key()};
  return absl::OkStatus();
}

absl::Status RcDraft::Connect(const Site& site, engine::RcRailSpec& rail, const Route& route,
                              const RcSignal::Rail& theirs, uint32_t packet_qpn) const {
  rail.speed = std::min(SpeedOf(site), theirs.speed);
  rail.segments = std::min(site.port->info.max_segments, theirs.more_segments + 1U);
  const uint32_t mtu = std::min<uint32_t>(site.mtu(), theirs.mtu);
  device::Connection connection{.route = WithFlowLabel(route),
                                .mtu = mtu,
                                .first_packet = static_cast<uint32_t>(spec_.id & 0xffffff),
                                .secret = spec_.id,
                                .other_end_has_connected = !offered_.empty(),
                                .narrow = mtu < site.state.mtu};
  for (size_t i = 0; i < rail.queue_pairs.size(); ++i) {
    // Neighbouring labels give different UDP source ports.
    connection.route.flow_label = connection.route.flow_label % 0xfffff + 1;
    connection.qpn = theirs.qpns[i];
    RDMAD_RETURN_IF_ERROR(rail.queue_pairs[i]->Connect(connection));
  }
  if (!with_packets_ || !spec_.rails.empty()) return absl::OkStatus();
  connection.qpn = packet_qpn;
  return spec_.packets.queue->Connect(connection);
}

}  // namespace rdmad::resources
