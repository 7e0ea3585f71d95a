#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "dataplane/probe/responder.h"
#include "server/endpoints/probe_endpoint.h"

namespace rdmad::endpoints {

// A responder on an engine's thread, which answers anybody who asks.
class HostedResponder {
 public:
  HostedResponder(resources::Resources& resources, std::unique_ptr<ProbeEndpoint> endpoint);
  ~HostedResponder();

  std::vector<PortAddress> ports() const;  // As they are now.
  uint32_t buffer_bytes() const { return endpoint_->info().queue_pair.address.mtu; }

 private:
  void OnUnknownSender(const rings::Completion& query);
  void Admit(const Address& address);

  resources::Resources& resources_;
  std::unique_ptr<ProbeEndpoint> endpoint_;
  probe::Responder responder_;
  std::atomic<size_t> admitting_ = 0;
  std::deque<uint64_t> guests_;  // Peer ids, oldest first. Only the executor uses it.
  runtime::Executor admissions_{"rdmad-probe", 1};
};

// This daemon as a member of the group "nodes": the endpoints that answer ping and bench.
class Node {
 public:
  Node(std::string name, resources::Resources& resources, Endpoints& endpoints,
       directory::Directory& directory, std::optional<directory::Member> inherited = {})
      : name_(std::move(name)),
        resources_(resources),
        endpoints_(endpoints),
        directory_(directory),
        incarnation_(inherited ? inherited->address.incarnation : NewIncarnation()),
        published_(std::move(inherited)) {}
  ~Node();

  // Opens responders on the usable ports that have none, and publishes them; call it again whenever
  // ports may have changed, and until it succeeds. ALREADY_EXISTS, which means that a live daemon
  // has the name, comes only before the first success. One thread at a time.
  absl::Status Announce();

 private:
  absl::Status OpenResponders();
  absl::StatusOr<std::unique_ptr<HostedResponder>> Open(const std::string& port, bool messages);
  directory::Member Describe() const;

  const std::string name_;
  resources::Resources& resources_;
  Endpoints& endpoints_;
  directory::Directory& directory_;
  const uint64_t incarnation_;
  // By place in the list of ports. Null for one with no UD.
  std::map<size_t, std::unique_ptr<HostedResponder>> datagrams_;
  std::unique_ptr<HostedResponder> messages_;
  std::optional<directory::Member> published_;
};

}  // namespace rdmad::endpoints
