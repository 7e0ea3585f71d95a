#include "server/sockets.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/errors.h"
#include "common/os/run_directory.h"
#include "common/os/unix_socket.h"
#include "server/rpc/listener.h"
#include "server/run_directory_lock.h"

namespace rdmad::server {
namespace {

absl::Status ListenForClients(const std::string& folder, std::optional<gid_t> group, mode_t mode,
                              Sockets& sockets) {
  for (const auto& [name, type, list] :
       {std::tuple(os::kAttachSocket, SOCK_SEQPACKET, &sockets.attach),
        std::tuple(os::kClientSocket, SOCK_STREAM, &sockets.client)}) {
    const std::string path = folder + name;
    RDMAD_ASSIGN_OR_RETURN(list->emplace_back(), os::ListenOnUnixSocket(path, type));
    if (group && chown(path.c_str(), -1, *group) != 0) {
      return absl::PermissionDeniedError(
          absl::StrCat(os::LastError("cannot set the group of " + Quote(path)).message(),
                       "; make the daemon's user a member of --client-group"));
    }
    if (chmod(path.c_str(), mode) != 0)
      return os::LastError("cannot set the mode of " + Quote(path));
  }
  return absl::OkStatus();
}

absl::Status OpenClientDirectory(const Options& options, Sockets& sockets) {
  const std::string& folder = options.client_directory;
  const mode_t mask = umask(0022);  // The sockets' own mode decides who gets in.
  const absl::Status made = MakeSocketDirectory(folder, "--client-dir");
  umask(mask);
  RDMAD_RETURN_IF_ERROR(made);
  if (std::error_code error; std::filesystem::equivalent(folder, options.run_directory, error)) {
    return absl::InvalidArgumentError(
        "--client-dir is the run directory, which has admin.sock; choose another folder");
  }
  if (os::IsAnothersListener(folder + os::kAttachSocket, SOCK_SEQPACKET)) {
    return absl::AlreadyExistsError("another rdmad serves " + Quote(folder) +
                                    "; stop it, or choose another --client-dir");
  }
  return ListenForClients(folder, options.client_group, options.client_mode, sockets);
}

}  // namespace

absl::StatusOr<Sockets> Sockets::Open(const Options& options) {
  Sockets sockets;
  if (options.listen) {
    RDMAD_ASSIGN_OR_RETURN(sockets.tcp, rpc::ListenOnTcp(*options.listen, "--listen"));
  }
  if (!options.client_directory.empty())
    RDMAD_RETURN_IF_ERROR(OpenClientDirectory(options, sockets));
  RDMAD_RETURN_IF_ERROR(ListenForClients(options.run_directory, std::nullopt, 0660, sockets));
  // It comes last, so that a daemon which has it is ready.
  RDMAD_ASSIGN_OR_RETURN(
      sockets.admin.emplace_back(),
      os::ListenOnUnixSocket(options.run_directory + os::kAdminSocket, SOCK_STREAM));
  return sockets;
}

void RemoveSockets(const Options& options) {
  for (const char* name :
       {os::kAdminSocket, os::kUpdateSocket, os::kClientSocket, os::kAttachSocket})
    unlink((options.run_directory + name).c_str());
  if (options.client_directory.empty()) return;
  for (const char* name : {os::kClientSocket, os::kAttachSocket})
    unlink((options.client_directory + name).c_str());
}

}  // namespace rdmad::server
