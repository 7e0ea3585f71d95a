#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/descriptor.h"
#include "server/config/options.h"

namespace rdmad::server {

// Where clients and other daemons reach this one. Those that a predecessor has left are kept.
struct Sockets {
  // Hold the run directory's lock, or be its holder's successor.
  static absl::StatusOr<Sockets> Open(const Options& options);

  std::vector<os::Descriptor> attach;
  std::vector<os::Descriptor> client;
  std::vector<os::Descriptor> admin;
  std::vector<os::Descriptor> tcp;
};

// The folders stay, since containers may have them mounted.
void RemoveSockets(const Options& options);

}  // namespace rdmad::server
