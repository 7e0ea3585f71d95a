#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/base/names.h"

namespace rdmad {

// `what` starts the message, as in "group name".
inline absl::Status ValidateName(const std::string& what, std::string_view name) {
  return IsValidName(name) ? absl::OkStatus()
                           : absl::InvalidArgumentError(InvalidNameMessage(what, name));
}

}  // namespace rdmad
