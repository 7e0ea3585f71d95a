#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "server/endpoints/follower.h"
#include "server/endpoints/memberships.h"
#include "server/objects/resources.h"

namespace rdmad::endpoints {

// The fields mean what they do in endpoints.proto.
struct EndpointRequest {
  std::string group;
  std::string name;
  std::string device;
  uint32_t send_depth = 0;
  uint32_t receive_depth = 0;
  uint32_t qkey = kDefaultQkey;
  uint64_t memory_size = 0;
  std::optional<uint32_t> completion_vector;
  std::string blob;
  RouteOptions options;
  bool join_later = false;
  bool messages = false;
  bool confirm_receives = false;
  bool managed = false;  // As in rings::QueuePairShape.
};

// The checks that need no device.
absl::Status Validate(const EndpointRequest& request);

// What takes both resources and the directory: vectors that follow a group, and endpoints. Safe
// from any thread. The directory must outlive the vectors.
class Endpoints {
 public:
  Endpoints(resources::Resources& resources, directory::Directory& directory,
            const access::GroupRules& rules, Memberships& memberships);
  ~Endpoints();

  // If `group` is not empty the vector follows it.
  absl::StatusOr<resources::VectorInfo> CreateVector(const resources::Caller& caller,
                                                     const std::string& name,
                                                     const resources::Ref& domain,
                                                     const std::string& group,
                                                     const RouteOptions& options,
                                                     const access::Principal& who = kAnAdmin);

  absl::StatusOr<resources::EndpointInfo> Open(const resources::Caller& caller,
                                               const EndpointRequest& request,
                                               const access::Principal& who = kAnAdmin);
  absl::StatusOr<resources::EndpointInfo> Join(const resources::Caller& caller,
                                               const resources::Ref& endpoint,
                                               const access::Principal& who = kAnAdmin);
  absl::Status Close(const resources::Caller& caller, const resources::Ref& endpoint);
  // It stays open.
  void Leave(const resources::EndpointInfo& endpoint);

  // After the rules have changed: ends the members and vectors that they no longer allow, and shows
  // the others what they may now see.
  void ApplyRules();

  // Hands over who follows and who has joined which group, after the objects. The successor touches
  // no group until TakeOver.
  void Carry(Archive& archive);
  void TakeOver();

  // For a member that the vector lacks, or has only as `stale_incarnation`. It asks the directory,
  // and waits for the vector to catch up with it, also if the member has left.
  absl::StatusOr<resources::EntryInfo> AwaitEntry(const resources::Caller& caller,
                                                  const resources::Ref& vector,
                                                  const std::string& name,
                                                  uint64_t stale_incarnation);

 private:
  // True once every vector that follows the group has been given that change.
  bool AwaitSpread(const std::string& group, const directory::Change& awaited,
                   os::Clock::duration limit);
  absl::Status Follow(uint64_t vector, const std::string& group, const access::Principal& who,
                      bool share_table);
  absl::StatusOr<directory::Viewer> ViewerOf(uint64_t table);
  // The port for datagrams to a group.
  std::string ChoosePort(const std::string& group);
  // Leaves in `parts` whatever it has made, also when it fails.
  absl::StatusOr<resources::EndpointInfo> Build(const resources::Caller& caller,
                                                const EndpointRequest& request,
                                                const access::Principal& who,
                                                resources::EndpointInfo& parts);
  Memberships::Stop StopOf(const resources::EndpointInfo& endpoint);
  void Republish(const resources::EndpointInfo& endpoint);
  void Destroy(const resources::EndpointInfo& endpoint);

  resources::Resources& resources_;
  directory::Directory& directory_;
  const access::GroupRules& rules_;
  Memberships& memberships_;
  std::mutex followers_mutex_;
  std::map<uint64_t, std::weak_ptr<Follower>> followers_;  // By table, which owns it.
  size_t followers_after_sweep_ = 0;
  std::mutex republishing_;
  std::map<uint64_t, std::pair<access::Principal, std::string>> inherited_followers_;  // By table.
};

}  // namespace rdmad::endpoints
