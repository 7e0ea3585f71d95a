#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/directory/backend.h"
#include "server/directory/directory.h"

namespace grpc {
class Service;
}

namespace rdmad::rpc {

// A daemon's directory: the one that it holds itself, or its connection to another daemon's.
class DirectoryHost {
 public:
  // `where` is empty or "unix:PATH". That directory need not be running yet: see
  // Directory::health().
  static absl::StatusOr<std::unique_ptr<DirectoryHost>> Create(const std::string& where,
                                                               const std::string& node,
                                                               std::chrono::milliseconds lease);
  // Revokes the lease, within a few seconds even if the directory hangs. The gRPC servers must have
  // shut down, and every Subscription must be gone.
  ~DirectoryHost();

  directory::Directory& directory() { return *directory_; }
  // For admin.sock only.
  grpc::Service& registry_service() { return *registry_service_; }

 private:
  DirectoryHost();

  std::unique_ptr<directory::Backend> backend_;
  std::unique_ptr<directory::Directory> directory_;
  std::unique_ptr<grpc::Service> registry_service_;
};

}  // namespace rdmad::rpc
