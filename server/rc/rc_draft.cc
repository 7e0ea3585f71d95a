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

RcSignal::Leg EndOf(const RcDraft::Site& site, const engine::RcLegSpec& leg, const Gid& gid,
                    Protocol protocol) {
  RcSignal::Leg end{.gid = gid.bytes,
                    .rail = HashOfRail(site.port->rail),
                    .lid = site.state.lid,
                    .mtu = static_cast<uint16_t>(site.state.mtu),
                    .protocol = protocol};
  for (size_t i = 0; i < end.qpns.size(); ++i) end.qpns[i] = leg.stripes[i]->number();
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
  RDMAD_RETURN_IF_ERROR(OfferLeg(sites_.front(), request));
  for (const Site& site : std::span(sites_).subspan(1)) {
    if (offered_.size() < engine::kMaxLegs) OfferLeg(site, request).IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status RcDraft::OfferLeg(const Site& site, RcSignal& request) {
  const bool first = offered_.empty();
  GidQuery query{.netdev = site.port->netdev};
  if (first) query.peer = Gid{spec_.host.gid};
  RDMAD_ASSIGN_OR_RETURN(const GidEntry source, ChooseGid(site.state.gids, query).chosen);
  RDMAD_ASSIGN_OR_RETURN(engine::RcLegSpec leg, MakeLeg(site));
  if (first && with_packets_) request.packet_qpn = spec_.packets.queue->number();
  request.legs[offered_.size()] = EndOf(site, leg, source.gid, source.protocol);
  offered_.emplace_back(&site, source.index);
  spec_.legs.push_back(std::move(leg));
  return absl::OkStatus();
}

absl::Status RcDraft::Finish(const RcSignal& answer) {
  std::vector<engine::RcLegSpec> legs = std::exchange(spec_.legs, {});
  for (size_t place = 0; place < answer.legs.size(); ++place) {
    const RcSignal::Leg& theirs = answer.legs[place];
    if (!theirs.used()) continue;
    if (place >= legs.size()) return absl::InvalidArgumentError("the peer's answer makes no sense");
    const auto& [site, source] = offered_[place];
    RDMAD_ASSIGN_OR_RETURN(const Route route, PlanRoute(site->state.gids, theirs.address(),
                                                        {.gid_index = source}, site->port->netdev));
    RDMAD_RETURN_IF_ERROR(Connect(*site, legs[place], route, theirs, answer.packet_qpn));
    spec_.legs.push_back(std::move(legs[place]));
  }
  return absl::OkStatus();
}

absl::Status RcDraft::Accept(const RcSignal& request, RcSignal& answer) {
  RDMAD_RETURN_IF_ERROR(AcceptLeg(sites_.front(), request, 0, answer));
  if (with_packets_) answer.packet_qpn = spec_.packets.queue->number();
  for (size_t place = 1; place < request.legs.size(); ++place) {
    if (const Site* site = SiteFor(request.legs[place])) {
      AcceptLeg(*site, request, place, answer).IgnoreError();  // The link does without it.
    }
  }
  return absl::OkStatus();
}

absl::Status RcDraft::AcceptLeg(const Site& site, const RcSignal& request, size_t place,
                                RcSignal& answer) {
  const RcSignal::Leg& theirs = request.legs[place];
  RDMAD_ASSIGN_OR_RETURN(const Route route,
                         PlanRoute(site.state.gids, theirs.address(), {}, site.port->netdev));
  RDMAD_ASSIGN_OR_RETURN(engine::RcLegSpec leg, MakeLeg(site));
  RDMAD_RETURN_IF_ERROR(Connect(site, leg, route, theirs, request.packet_qpn));
  answer.legs[place] = EndOf(site, leg, route.source, route.protocol);
  spec_.legs.push_back(std::move(leg));
  return absl::OkStatus();
}

const RcDraft::Site* RcDraft::SiteFor(const RcSignal::Leg& theirs) const {
  if (!theirs.used()) return nullptr;
  const PortAddress remote{theirs.address(), LabelOf(theirs.rail)};
  const Site* best = nullptr;
  Affinity closest = Affinity::kRouted;  // No route need join two rails.
  for (const Site& site : sites_) {
    const auto here = [&](const engine::RcLegSpec& leg) { return leg.port == site.port->index; };
    if (std::any_of(spec_.legs.begin(), spec_.legs.end(), here)) continue;
    const LocalPort local{&site.state.gids, site.port->netdev,
                          LabelOf(HashOfRail(site.port->rail))};
    const absl::StatusOr<Pairing> pairing = PairPorts({&local, 1}, {&remote, 1});
    if (!pairing.ok() || pairing->affinity <= closest) continue;
    closest = pairing->affinity;
    best = &site;
  }
  return best;
}

absl::StatusOr<engine::RcLegSpec> RcDraft::MakeLeg(const Site& site) {
  constexpr uint32_t kStripeWork =
      engine::kStripesPerLeg * (engine::kStripeSends + engine::kStripeReceives);
  const bool packets = with_packets_ && spec_.legs.empty();
  engine::RcLegSpec leg{.port = site.port->index};
  RDMAD_ASSIGN_OR_RETURN(const auto domain, domains_.Of(*site.port));
  RDMAD_ASSIGN_OR_RETURN(
      auto completions,
      site.port->device->CreateCompletionQueue(
          engine_, kStripeWork + (packets ? 2 * engine::kRcPacketDepth : 0), spec_.handle));
  leg.completions = reaper_.Adopt(std::move(completions));
  for (std::shared_ptr<device::QueuePair>& stripe : leg.stripes) {
    RDMAD_ASSIGN_OR_RETURN(
        auto queue,
        domain->CreateQueuePair(*leg.completions, {.send_depth = engine::kStripeSends,
                                                   .receive_depth = engine::kStripeReceives,
                                                   .reliable = true}));
    stripe = reaper_.Adopt(std::move(queue), domain, leg.completions, spec_.remains);
  }
  if (packets) RDMAD_RETURN_IF_ERROR(MakePackets(site, leg));
  return leg;
}

absl::Status RcDraft::MakePackets(const Site& site, const engine::RcLegSpec& leg) {
  RDMAD_ASSIGN_OR_RETURN(const auto domain, domains_.Of(*site.port));
  RDMAD_ASSIGN_OR_RETURN(os::SharedMemory shared,
                         os::SharedMemory::Create("rdmad-packets", engine::RcPacketsSpec::kBytes));
  const auto memory = reaper_.Adopt(std::make_unique<os::Mapping>(std::move(shared.mapping)));
  RDMAD_ASSIGN_OR_RETURN(auto made, domain->Register(memory->bytes()));
  const auto region = reaper_.Adopt(std::move(made), domain, memory);
  RDMAD_ASSIGN_OR_RETURN(auto queue, domain->CreateQueuePair(
                                         *leg.completions, {.send_depth = engine::kRcPacketDepth,
                                                            .receive_depth = engine::kRcPacketDepth,
                                                            .reliable = true}));
  spec_.packets = {reaper_.Adopt(std::move(queue), domain, leg.completions, region, spec_.remains),
                   {memory, memory->data()},
                   region->key()};
  return absl::OkStatus();
}

absl::Status RcDraft::Connect(const Site& site, const engine::RcLegSpec& leg, const Route& route,
                              const RcSignal::Leg& theirs, uint32_t packet_qpn) const {
  device::Connection connection{.route = WithFlowLabel(route),
                                .mtu = std::min<uint32_t>(site.state.mtu, theirs.mtu),
                                .first_packet = static_cast<uint32_t>(spec_.id & 0xffffff),
                                .secret = spec_.id,
                                .other_end_has_connected = !offered_.empty()};
  for (size_t i = 0; i < leg.stripes.size(); ++i) {
    // Neighbouring labels give different UDP source ports.
    connection.route.flow_label = connection.route.flow_label % 0xfffff + 1;
    connection.qpn = theirs.qpns[i];
    RDMAD_RETURN_IF_ERROR(leg.stripes[i]->Connect(connection));
  }
  if (!with_packets_ || !spec_.legs.empty()) return absl::OkStatus();
  connection.qpn = packet_qpn;
  return spec_.packets.queue->Connect(connection);
}

}  // namespace rdmad::resources
