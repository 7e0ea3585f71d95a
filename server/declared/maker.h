#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "common/config/declaration.h"
#include "server/endpoints/endpoints.h"

namespace rdmad::declared {

using Handles = std::map<config::ObjectId, uint64_t>;

// Turns declarations into the operator's objects.
class Maker {
 public:
  Maker(resources::Resources& resources, endpoints::Endpoints& endpoints)
      : resources_(resources), endpoints_(endpoints) {}

  // Gives the handle, or leaves nothing behind. An empty `name` has the daemon choose one.
  absl::StatusOr<uint64_t> Make(config::ObjectKind kind, const std::string& name,
                                const config::Declaration& object, const Handles& parts) const;

 private:
  absl::StatusOr<std::string> PortFor(const config::Declaration& object) const;
  absl::StatusOr<uint64_t> MakeVector(const std::string& name, const resources::Ref& domain,
                                      const config::Declaration& object) const;

  resources::Resources& resources_;
  endpoints::Endpoints& endpoints_;
};

// Whether the same may succeed later, as when a port is down or a neighbour is silent.
bool MayPass(const absl::Status& failure);

}  // namespace rdmad::declared
