// The operator's objects, in the terms of the config file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/config/declaration.h"
#include "server/objects/resources.h"

namespace rdmad::declared {

inline constexpr resources::Caller kAsOperator{resources::kOperator};

resources::Kind ManagerKind(config::ObjectKind kind);

struct LiveObject {
  uint64_t handle = 0;
  config::Values values;
  // What a declaration gets by leaving a key out. Where the daemon chooses, it is what it chose.
  config::Values defaults;
};

// What there is at one moment.
class LiveObjects {
 public:
  explicit LiveObjects(resources::Resources& resources);

  const std::map<config::ObjectId, LiveObject>& all() const { return objects_; }
  // Null if there is none.
  const LiveObject* Find(const config::ObjectId& id) const;
  size_t port_count() const { return ports_.size(); }

  // A key in which the object is not as declared; empty if there is none. Entries play no part.
  std::string Difference(const config::ObjectId& id, const config::Declaration& declared) const;

 private:
  void AddCompletionQueues(resources::Resources& resources);
  void AddAddresses(resources::Resources& resources);
  bool IsOnPort(const LiveObject& object, const std::string& device) const;

  std::vector<resources::PortReport> ports_;
  size_t engines_;
  std::map<config::ObjectId, LiveObject> objects_;
};

// In the order of insertion, without a followed group's members. The address of a message endpoint
// is left out too, since it ends with the endpoint.
absl::StatusOr<std::vector<NamedAddress>> InsertedEntries(resources::Resources& resources,
                                                          uint64_t vector);

}  // namespace rdmad::declared
