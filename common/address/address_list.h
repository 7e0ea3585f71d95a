#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/address.h"

namespace rdmad {

struct NamedAddress {
  std::string name;  // Empty if the line has none.
  Address address;
  size_t line;  // From 1.

  void Carry(auto& archive) { archive(name, address, line); }
};

enum class Names { kOptional, kRequired };

// Reads lines of a name, then an address in any form that ParseAddress takes; docs/addresses.md has
// the details. The first bad line is an error that starts "line N: ". So is a list with no address.
absl::StatusOr<std::vector<NamedAddress>> ParseAddressList(std::string_view text, Names names);

}  // namespace rdmad
