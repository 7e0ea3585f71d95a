#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/config/declaration.h"
#include "server/declared/maker.h"

namespace rdmad::declared {

// What has become of a file's declarations.
struct State {
  void Carry(Archive& archive) { archive(declared, handles); }

  config::Declarations declared;
  Handles handles;
  std::map<config::ObjectId, std::string> waiting;  // Those with no handle yet, and why.
};

// Takes the daemon from `state` to `next`, and gives a line for each change. All that is new is
// made before anything old goes, so a failure leaves the objects and `state` as they were.
absl::StatusOr<std::vector<std::string>> Transit(resources::Resources& resources,
                                                 const Maker& maker, config::Declarations next,
                                                 State& state);

}  // namespace rdmad::declared
