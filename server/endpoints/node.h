#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "dataplane/probe/responder.h"
#include "server/endpoints/probe_endpoint.h"

namespace rdmad::endpoints {

// A responder on an engine's thread, which answers anybody who asks.
class HostedResponder {
 public:
  HostedResponder(resources::Manager& manager, std::unique_ptr<ProbeEndpoint> endpoint);
  ~HostedResponder();

  const Address& address() const { return endpoint_->info().queue_pair.address; }

 private:
  void OnStranger(const rings::Completion& query);
  void Admit(const Address& address);

  resources::Manager& manager_;
  std::unique_ptr<ProbeEndpoint> endpoint_;
  probe::Responder responder_;
  std::atomic<size_t> admitting_ = 0;
  std::deque<uint64_t> guests_;  // Peer ids, oldest first. Only the executor uses it.
  resources::Executor admissions_{"rdmad-probe", 1};
};

// This daemon as a member of the group "nodes": the endpoints that answer ping and bench.
class Node {
 public:
  Node(std::string name, resources::Manager& manager, Endpoints& endpoints,
       directory::Directory& directory)
      : name_(std::move(name)), manager_(manager), endpoints_(endpoints), directory_(directory) {}

  // Opens the endpoints and joins, unless that is done; call it again until it succeeds. One thread
  // at a time.
  absl::Status Announce();

 private:
  absl::Status Open(bool messages, std::optional<HostedResponder>& responder);

  const std::string name_;
  resources::Manager& manager_;
  Endpoints& endpoints_;
  directory::Directory& directory_;
  std::optional<HostedResponder> datagrams_;
  std::optional<HostedResponder> messages_;
  bool joined_ = false;
};

}  // namespace rdmad::endpoints
