#pragma once

#include <memory>
#include <string>

#include "dataplane/probe/station.h"
#include "server/endpoints/attached_rings.h"
#include "server/endpoints/endpoints.h"

namespace rdmad::endpoints {

// An endpoint of the daemon's own, whose client runs on its engine's thread.
class ProbeEndpoint {
 public:
  static constexpr resources::Caller kCaller{resources::kDaemon};

  // It joins no group and follows none. With `any_port`, messages use the other ports too.
  static absl::StatusOr<std::unique_ptr<ProbeEndpoint>> Open(
      resources::Resources& resources, Endpoints& endpoints, const resources::Path& path,
      const probe::Layout& layout, bool any_port = false, const RouteOptions& options = {});
  ~ProbeEndpoint();

  const resources::EndpointInfo& info() const { return info_; }
  resources::Ref vector() const { return {info_.vector.handle}; }

  // Gives the peer id.
  absl::StatusOr<uint64_t> Insert(const Address& address);

  // Only once.
  probe::Station MakeStation();

  // From Start until Stop, the engine calls `client` on every turn and nobody else may use the
  // rings.
  void Start(engine::InlineClient client);
  void Stop();
  // Runs `action` on the engine's thread, between two calls of the client.
  void Call(const std::function<void()>& action) {
    engine().Run([&](engine::Loop&) { action(); });
  }
  // Gives a sleeping engine a turn.
  void Wake() {
    engine().Run([](engine::Loop&) {});
  }

 private:
  ProbeEndpoint(resources::Resources& resources, Endpoints& endpoints, resources::EndpointInfo info,
                const probe::Layout& layout)
      : resources_(resources), endpoints_(endpoints), info_(std::move(info)), layout_(layout) {}

  engine::Engine& engine() { return resources_.engines()[info_.completion_queue.engine]; }

  resources::Resources& resources_;
  Endpoints& endpoints_;
  resources::EndpointInfo info_;
  probe::Layout layout_;
  AttachedRings rings_;
  engine::InlineClient client_;
};

// In words, for a probe to that entry which has failed.
std::string WhyNotSent(const rings::Completion& failure, const resources::EntryInfo& entry,
                       const device::Info& device);

}  // namespace rdmad::endpoints
