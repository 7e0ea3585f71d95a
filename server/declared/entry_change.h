#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/address/address_list.h"
#include "server/objects/resources.h"

namespace rdmad::declared {

// Takes a vector from one declaration to the next. What was inserted by hand is kept.
struct EntryChange {
  std::vector<NamedAddress> kept;
  std::vector<NamedAddress> removed;
  std::vector<NamedAddress> added;
};

// Fails if an entry of `next` cannot be in the vector beside those that are kept.
absl::StatusOr<EntryChange> PlanEntries(std::span<const NamedAddress> live,
                                        std::span<const NamedAddress> previous,
                                        std::span<const NamedAddress> next);

// A member of the followed group wins over an entry with its name or address.
absl::Status InsertEntries(resources::Resources& resources, uint64_t vector,
                           std::span<const NamedAddress> entries);
absl::Status RemoveEntries(resources::Resources& resources, uint64_t vector,
                           std::span<const NamedAddress> entries);

}  // namespace rdmad::declared
