#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "common/rings/endpoint_rings.h"
#include "server/objects/resources.h"

namespace rdmad::endpoints {

// The client's end of an endpoint, for a client inside the daemon. One thread at a time.
class AttachedRings {
 public:
  // Once, before anything else.
  absl::Status Attach(resources::Resources& resources, const resources::Caller& caller,
                      const resources::EndpointInfo& endpoint);

  rings::EndpointRings& operator*() { return *rings_; }
  rings::EndpointRings* operator->() { return &*rings_; }
  std::span<std::byte> memory() const { return region_.memory->mapping.bytes(); }
  int wake_socket() const { return completions_.wake_socket.get(); }

 private:
  resources::Attachment region_;
  resources::Attachment completions_;
  resources::Attachment queue_;
  std::optional<rings::EndpointRings> rings_;
};

}  // namespace rdmad::endpoints
