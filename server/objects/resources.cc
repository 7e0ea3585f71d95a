#include "server/objects/resources.h"

namespace rdmad::resources {

Resources::Resources(const Limits& limits)
    : accounts_(limits.quotas),
      connector_(threads_, limits, keyring_, ports_, rc_domains_),
      message_ports_(threads_, limits, keyring_, router_.cache(), connector_,
                     [this] { queues_.ReaddressAll(); }),
      queues_(threads_, table_, ports_, router_, message_ports_, direct_rings_,
              limits.spare_engines),
      port_monitor_(threads_, ports_,
                    {.routes_changed = std::bind_front(&Addresses::RebuildRoutes, &addresses_),
                     .addresses_changed =
                         [this](const Port& port) {
                           message_ports_.Readdress(port);
                           // Streams leave a dead port by themselves, and must not wait for this.
                           if (port.problem.ok()) router_.PairAgain(port);
                           queues_.ReaddressAll();
                         },
                     .refreshed =
                         [this] {
                           if (addresses_.TakeUpPorts())
                             threads_.Call([this] { queues_.ReaddressAll(); });
                         }}) {}

absl::StatusOr<std::unique_ptr<Resources>> Resources::Start(const std::vector<int>& cpus,
                                                            os::Clock::duration spin,
                                                            const Limits& limits) {
  std::unique_ptr<Resources> self(new Resources(limits));
  RDMAD_ASSIGN_OR_RETURN(const auto engines, engine::EngineGroup::Start(cpus, spin, *self));
  self->threads_.engines = std::move(*engines);
  return self;
}

Resources::~Resources() {
  for (const OwnerId owner : threads_.Call([this] { return table_.owners(); })) {
    objects_.RemoveOwner(owner);
  }
  threads_.Call([this] { message_ports_.CloseAll(); });
  // With no objects left, what is in progress starts nothing new. But each thread can still post to
  // the next: a link, for one, tells the control thread when the reaper has destroyed it.
  for (int round = 0; round < 2; ++round) {
    threads_.workers.Drain();
    router_.cache().Drain();
    threads_.control.Drain();
    threads_.engines.Flush();
    threads_.reaper.Wait();
  }
  threads_.control.Drain();
}

device::EngineCounters Resources::engine_counters() {
  device::EngineCounters counters;
  for (size_t i = 0; i < threads_.engines.size(); ++i)
    counters.push_back(&threads_.engines[i].counters());
  return counters;
}

void Resources::RouteWanted(size_t engine, uint64_t table, uint64_t peer) {
  threads_.control.Post([=, this] { router_.RouteWanted(engine, table, peer); });
}

void Resources::ExpiredPeerLost(uint64_t table, uint64_t peer) {
  threads_.control.Post([=, this] { router_.ExpiredPeerLost(table, peer); });
}

void Resources::PeerFailed(uint64_t table, uint64_t peer, transport::Result result) {
  threads_.control.Post([=, this] { router_.PeerFailed(table, peer, result); });
}

}  // namespace rdmad::resources
