#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/tls/files.h"
#include "server/access/group_rules.h"
#include "server/directory/backend.h"
#include "server/directory/directory.h"
#include "server/directory/etcd/etcd_backend.h"
#include "server/rpc/registry_service.h"

namespace rdmad::rpc {

struct DirectoryOptions {
  std::shared_ptr<tls::WatchedFiles> tls;  // For a directory server at HOST:PORT.
  std::string etcd_prefix = etcd::Options().prefix;
  std::shared_ptr<tls::WatchedFiles> etcd_tls;
  access::GroupRules rules;  // For other daemons, if this one is the directory server.
};

// The refusal of `what`, such as "--listen", when there is no TLS directory.
absl::Status NeedsTls(const std::string& what);

// A daemon's directory: the one that it holds itself, or its connection to another daemon or etcd.
class DirectoryHost {
 public:
  // `where` is what --directory takes. That directory need not be running yet: see
  // Directory::health().
  static absl::StatusOr<std::unique_ptr<DirectoryHost>> Create(
      const std::string& where, const std::string& node, std::chrono::milliseconds lease,
      const DirectoryOptions& options = {});
  // Revokes the lease, within a few seconds even if the directory hangs. The gRPC servers must have
  // shut down, and every Subscription must be gone.
  ~DirectoryHost();

  directory::Directory& directory() { return *directory_; }
  // For admin.sock and TCP.
  Registry& registry_service() { return *registry_service_; }

  // As in Directory and Store. A successor that uses another directory registers its members there.
  void Carry(Archive& archive);
  void HoldLeases(bool held);

 private:
  DirectoryHost();

  std::unique_ptr<directory::Backend> backend_;
  directory::Store* store_ = nullptr;  // The back end, if it is embedded.
  std::unique_ptr<directory::Directory> directory_;
  std::unique_ptr<Registry> registry_service_;
};

}  // namespace rdmad::rpc
