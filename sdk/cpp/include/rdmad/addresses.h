// Addresses and names, between their C++, API and text forms. Safe from any thread.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/address/address.h"
#include "rdmad/v1/common.pb.h"

namespace rdmad {

v1::Address ToMessage(const Address& address);

// For addresses that the daemon gave, whose fields are in range.
Address FromMessage(const v1::Address& message);

struct MemberPath {
  std::string group;
  std::string name;
};

// Reads "GROUP/NAME", or "GROUP", which leaves the name empty.
absl::StatusOr<MemberPath> ParseMemberPath(std::string_view text);

}  // namespace rdmad
