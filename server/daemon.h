#pragma once

#include "absl/status/status.h"
#include "server/config/options.h"

namespace rdmad::server {

// Starts everything, serves until `stop_descriptor` is readable, and stops everything.
absl::Status RunDaemon(const Options& options, int stop_descriptor);

}  // namespace rdmad::server
