#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace rdmad {

inline constexpr size_t kMaxNameBytes = 128;

// Users' text made safe for a message, log line or terminal: quoted, escaped and cut short.
std::string Quote(std::string_view text);

// Names of nodes, groups, members and objects share one alphabet, which needs no escaping in a
// terminal, a log or a key. `what` starts the message, as in "group name".
absl::Status ValidateName(const std::string& what, std::string_view name);

}  // namespace rdmad
