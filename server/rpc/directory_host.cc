#include "server/rpc/directory_host.h"

#include <grpc/grpc.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/embedded/store.h"
#include "server/directory/leased_directory.h"
#include "server/directory/remote/remote_registry.h"
#include "server/rpc/directory_location.h"

namespace rdmad::rpc {
namespace {

absl::StatusOr<std::unique_ptr<directory::Backend>> NewBackend(const DirectoryLocation& location,
                                                               std::chrono::milliseconds lease,
                                                               const DirectoryOptions& options) {
  using Kind = DirectoryLocation::Kind;
  if (location.kind == Kind::kEmbedded) return std::make_unique<directory::Store>();
  if (location.kind == Kind::kSocket) return NewRemoteRegistry(location.rest);
  if (location.kind == Kind::kEtcd) {
    return etcd::NewBackend({location.rest, options.etcd_prefix, options.etcd_tls});
  }
  if (options.tls == nullptr) return NeedsTls("--directory " + Quote(ToString(location.address)));
  return NewRemoteRegistry(location.address, options.tls, lease);
}

}  // namespace

absl::Status NeedsTls(const std::string& what) {
  return absl::InvalidArgumentError(
      what +
      " needs --tls-dir, since TCP is only used with mutual TLS; make one with `rdmactl cert init` "
      "and `rdmactl cert issue`");
}

DirectoryHost::DirectoryHost() = default;
DirectoryHost::~DirectoryHost() = default;

absl::StatusOr<std::unique_ptr<DirectoryHost>> DirectoryHost::Create(
    const std::string& where, const std::string& node, std::chrono::milliseconds lease,
    const DirectoryOptions& options) {
  // Never undone. Otherwise the last gRPC object to go shuts the library down, which in 1.51 waits
  // up to 10 s for a poller that any large write, such as a snapshot, has started.
  grpc_init();
  RDMAD_ASSIGN_OR_RETURN(const DirectoryLocation location, ParseDirectoryLocation(where));
  std::unique_ptr<DirectoryHost> host(new DirectoryHost);
  RDMAD_ASSIGN_OR_RETURN(host->backend_, NewBackend(location, lease, options));
  host->store_ = dynamic_cast<directory::Store*>(host->backend_.get());
  host->registry_service_ = host->store_ != nullptr
                                ? NewRegistryService(*host->store_, options.rules)
                                : NewRegistryReferral(node, where);
  RDMAD_ASSIGN_OR_RETURN(host->directory_, directory::OpenDirectory(*host->backend_, node, lease));
  return host;
}

void DirectoryHost::Carry(Archive& archive) {
  // In this order, a member that leaves meanwhile is never left in the store alone.
  directory_->Carry(archive);
  const bool both_embed = archive.Value(store_ != nullptr) && store_ != nullptr;
  archive.Section(both_embed, [&] { archive(*store_, *registry_service_); });
}

void DirectoryHost::HoldLeases(bool held) {
  if (store_ != nullptr) store_->HoldLeases(held);
}

}  // namespace rdmad::rpc
