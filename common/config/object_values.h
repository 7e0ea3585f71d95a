// Reads the values in the table of a declared object.
#pragma once

#include <vector>

#include "common/config/declaration.h"
#include "common/config/entry.h"

namespace rdmad::config {

absl::StatusOr<Value> ReadValue(const Entry& field, const Attribute& attribute);

// A vector's `entries`, each with its line in the file.
absl::StatusOr<std::vector<NamedAddress>> ReadEntries(const Entry& field);

}  // namespace rdmad::config
