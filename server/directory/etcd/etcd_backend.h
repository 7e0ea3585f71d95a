#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/directory/backend.h"

namespace rdmad::tls {
class WatchedFiles;
}  // namespace rdmad::tls

namespace rdmad::etcd {

struct Options {
  std::string urls;  // What follows "etcd:" in --directory.
  std::string prefix = "/rdmad/";
  std::shared_ptr<tls::WatchedFiles> tls;  // Null if none was given.
};

// Uses no network, and does not look at `tls`.
absl::Status Validate(const Options& options);

// Does not wait for the network.
absl::StatusOr<std::unique_ptr<directory::Backend>> NewBackend(const Options& options);

}  // namespace rdmad::etcd
