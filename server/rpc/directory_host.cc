#include "server/rpc/directory_host.h"

#include <grpc/grpc.h>
#include <sys/un.h>

#include <filesystem>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "dataplane/base/status.h"
#include "dataplane/base/text.h"
#include "server/directory/leased_directory.h"
#include "server/directory/store.h"
#include "server/rpc/registry_service.h"
#include "server/rpc/remote_registry.h"

namespace rdmad::rpc {
namespace {

absl::StatusOr<std::string> SocketPath(const std::string& where) {
  constexpr std::string_view kScheme = "unix:";
  if (!where.starts_with(kScheme) || where.size() == kScheme.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--directory ", Quote(where), " is not supported; give unix:RUN_DIR/admin.sock of the ",
        "daemon that holds the directory, or leave the flag out to hold it here"));
  }
  const std::string path = std::filesystem::path(where.substr(kScheme.size())).lexically_normal();
  if (path.size() >= sizeof(sockaddr_un::sun_path)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--directory ", Quote(where), " is too long for a Unix socket; use a path of ",
                     "at most ", sizeof(sockaddr_un::sun_path) - 1, " bytes"));
  }
  return path;
}

}  // namespace

DirectoryHost::DirectoryHost() = default;
DirectoryHost::~DirectoryHost() = default;

absl::StatusOr<std::unique_ptr<DirectoryHost>> DirectoryHost::Create(
    const std::string& where, const std::string& node, std::chrono::milliseconds lease) {
  // Never undone. Otherwise the last gRPC object to go shuts the library down, which in 1.51 waits
  // up to 10 s for a poller that any large write, such as a snapshot, has started.
  grpc_init();
  std::unique_ptr<DirectoryHost> host(new DirectoryHost);
  if (where.empty()) {
    host->backend_ = std::make_unique<directory::Store>();
    host->registry_service_ = NewRegistryService(*host->backend_);
  } else {
    RDMAD_ASSIGN_OR_RETURN(const std::string path, SocketPath(where));
    host->backend_ = NewRemoteRegistry(path);
    host->registry_service_ = NewRegistryReferral(node, where);
  }
  RDMAD_ASSIGN_OR_RETURN(host->directory_, directory::OpenDirectory(*host->backend_, node, lease));
  return host;
}

}  // namespace rdmad::rpc
