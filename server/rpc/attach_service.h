#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/access/principal.h"
#include "server/endpoints/endpoints.h"
#include "server/rpc/attach_request.h"

namespace rdmad::rpc {

struct AttachAnswer {
  rings::AttachReply reply;
  std::string body;
  std::vector<os::Descriptor> descriptors;
};

// What the requests of attach.sock do. They go through the same code, rules and quotas as their
// twins in gRPC. Safe from any thread.
class AttachService {
 public:
  struct Client {
    access::Principal principal;
    resources::OwnerId owner = 0;

    resources::Caller caller() const { return {owner, principal.admin()}; }
  };

  AttachService(resources::Resources& resources, endpoints::Endpoints& endpoints)
      : resources_(resources), endpoints_(endpoints) {}

  // Nothing if the request may take long, and is for AnswerSlowly. Changes to a vector are never
  // among those, so they keep their order.
  std::optional<absl::Status> AnswerAtOnce(const Client& client, const ParsedAttachRequest& request,
                                           AttachAnswer& answer);
  // It may wait for a device or the directory.
  absl::Status AnswerSlowly(const Client& client, const ParsedAttachRequest& request,
                            AttachAnswer& answer);

 private:
  absl::Status Attach(const Client& client, resources::Kind kind, uint64_t handle,
                      AttachAnswer& answer);
  absl::Status Open(const Client& client, const rings::OpenRequest& open, AttachAnswer& answer);
  absl::Status HandOver(const Client& client, const resources::EndpointInfo& endpoint,
                        AttachAnswer& answer);
  absl::Status GiveRegion(const Client& client, const absl::StatusOr<resources::RegionInfo>& region,
                          AttachAnswer& answer);
  absl::StatusOr<resources::EntryInfo> Lookup(const Client& client, uint64_t vector,
                                              const resources::EntryKey& key);
  absl::StatusOr<resources::EntryInfo> Insert(const Client& client, uint64_t vector,
                                              const rings::PackedAddress& packed);

  resources::Resources& resources_;
  endpoints::Endpoints& endpoints_;
};

}  // namespace rdmad::rpc
