#pragma once

#include <string>

#include "common/config/declaration.h"
#include "common/config/entry.h"

namespace rdmad::config {

// The [[pd]], [[mr]], [[cq]], [[ah]], [[av]] and [[qp]] tables of the file at `path`, checked as
// far as is possible without a device.
absl::StatusOr<Declarations> ReadObjects(const std::string& path, const toml::table& file);

}  // namespace rdmad::config
