#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "dataplane/probe/responder.h"
#include "server/endpoints/probe_endpoint.h"

namespace rdmad::endpoints {

// This daemon as a member of the group "nodes": the endpoint that answers ping and bench.
class Node {
 public:
  Node(std::string name, resources::Manager& manager, Endpoints& endpoints,
       directory::Directory& directory)
      : name_(std::move(name)), manager_(manager), endpoints_(endpoints), directory_(directory) {}
  ~Node();

  // Opens the endpoint and joins, unless that is done; call it again until it succeeds. One thread
  // at a time.
  absl::Status Announce();

 private:
  absl::Status Open();
  void OnStranger(const rings::Completion& datagram);
  void Admit(const Address& address);

  const std::string name_;
  resources::Manager& manager_;
  Endpoints& endpoints_;
  directory::Directory& directory_;
  std::unique_ptr<ProbeEndpoint> endpoint_;
  std::optional<probe::Responder> responder_;
  bool joined_ = false;

  std::atomic<size_t> admitting_ = 0;
  std::deque<uint64_t> guests_;  // Peer ids, oldest first. Only the executor uses it.
  resources::Executor admissions_{"rdmad-probe", 1};
};

}  // namespace rdmad::endpoints
