// What the manager tells those who watch the daemon.
#include "server/resources/manager.h"

namespace rdmad::resources {

std::vector<EndpointLoad> Manager::SampleEndpoints(const Caller& caller) {
  // Neither the control thread nor an engine is held up for more than a page.
  constexpr size_t kPage = 256;
  std::vector<EndpointLoad> loads;
  const auto add_page = [&] {
    if (loads.empty()) direct_rings_->CountTraffic();
    const uint64_t after = loads.empty() ? 0 : loads.back().handle;
    const std::vector<Object*> page = objects_.List(caller, Kind::kEndpoint, after, kPage);
    std::map<size_t, std::vector<std::pair<size_t, uint64_t>>> by_engine;
    for (Object* object : page) {
      const EndpointInfo& info = static_cast<Endpoint*>(object)->info;
      by_engine[info.completion_queue.engine].emplace_back(loads.size(), info.queue_pair.handle);
      loads.push_back({.handle = info.handle,
                       .name = info.member.empty() ? info.name : info.group + "/" + info.member,
                       .owner = info.owner_name,
                       .engine = info.completion_queue.engine,
                       .shape = info.queue_pair.shape});
    }
    for (const auto& batch : by_engine) {
      engines()[batch.first].Run([&](engine::Loop& loop) {
        for (const auto& [place, queue] : batch.second) loads[place].load = loop.LoadOf(queue);
      });
    }
    return page.size() == kPage;
  };
  while (control_.Call(add_page)) {
  }
  return loads;
}

void Manager::OnPeerEvent(std::function<void(const PeerEvent&)> callback) {
  control_.Call([&] { on_peer_event_ = std::move(callback); });
}

void Manager::PeerFailed(uint64_t vector, uint64_t peer, transport::Result result) {
  control_.Post([this, vector, peer, result] {
    auto* found = objects_.At<Vector>(vector);
    const Entry* entry = found != nullptr ? found->entries.Find(peer) : nullptr;
    if (entry == nullptr) return;
    ReportPeer(*found, *entry,
               result == transport::Result::kTimedOut ? PeerEvent::Kind::kTimedOut
                                                      : PeerEvent::Kind::kUnreachable);
  });
}

void Manager::ReportMembers(Vector& vector, std::span<const MemberChange> changes) {
  for (const MemberChange& change : changes) {
    const Entry* entry = vector.entries.Find(change.name);
    if (entry == nullptr) continue;
    if (!change.address) {
      if (change.lapsed) ReportPeer(vector, *entry, PeerEvent::Kind::kLapsed);
    } else if (change.address->incarnation != entry->address.incarnation) {
      ReportPeer(vector, *entry, PeerEvent::Kind::kRestarted);
    }
  }
}

void Manager::ReportPeer(const Vector& vector, const Entry& entry, PeerEvent::Kind kind) {
  if (!on_peer_event_) return;
  on_peer_event_({kind, entry.followed ? vector.info.group : "", entry.name, entry.address,
                  vector.charge.holder().owner});
}

}  // namespace rdmad::resources
