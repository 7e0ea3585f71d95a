#pragma once

#include <optional>
#include <string>

#include "common/address/address.h"
#include "rdmad/client.h"

namespace rdmad::cli {

// What the argument of `ping` means. It has a node, a responder or both.
struct PingDestination {
  std::string node;
  std::optional<Address> responder;
};

// A node's name comes first, since one can look like an address. An address with no QPN takes that
// of the node which has it.
absl::StatusOr<PingDestination> ParsePingDestination(const Client& client, const std::string& text);

}  // namespace rdmad::cli
