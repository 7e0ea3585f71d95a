// What the commands for objects share.
#pragma once

#include <functional>

#include "cli/context.h"

namespace rdmad::cli {

// Gives the command the argument NAME, and runs `action` with that object as the operator.
void AddForOneObject(Command command, const Context& context,
                     std::function<absl::Status(const Client&, const v1::ObjectRef&)> action);

absl::StatusOr<Listing> ListEntries(const Context& context, const Client& client, uint64_t vector);

}  // namespace rdmad::cli
