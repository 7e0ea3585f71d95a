#include "server/rpc/client_server.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "common/os/errors.h"
#include "common/os/unix_socket.h"
#include "server/rpc/connection_limit.h"

namespace rdmad::rpc {
namespace {

// Zero unless it is an open socket.
ino_t SocketInode(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ClientServer>> ClientServer::Start(const std::string& path,
                                                                  const Backends& backends) {
  std::unique_ptr<ClientServer> server(new ClientServer(backends));
  std::vector<os::Descriptor> sockets(1);
  RDMAD_ASSIGN_OR_RETURN(sockets[0], os::ListenOnUnixSocket(path, SOCK_STREAM));
  RDMAD_ASSIGN_OR_RETURN(
      server->listener_,
      Listener::Start(std::move(sockets),
                      {std::bind_front(&ClientServer::Adopt, server.get()),
                       std::bind_front(&ClientServer::RetireIdle, server.get())}));
  return server;
}

absl::Status ClientServer::Adopt(const os::Descriptor& connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return os::LastError("cannot accept a client");
  }
  RDMAD_ASSIGN_OR_RETURN(User* const user, UserFor(peer.uid));
  if (user->inodes.size() >= MaxConnections(backends_.manager)) {
    for (auto each = user->inodes.begin(); each != user->inodes.end();) {
      const auto at = each++;
      if (SocketInode(at->first) != at->second) user->inodes.erase(at);
    }
    if (user->inodes.size() >= MaxConnections(backends_.manager)) return absl::OkStatus();
  }
  const int descriptor = user->server->Adopt(connection);
  if (descriptor < 0) return os::LastError("cannot accept a client");
  user->inodes[descriptor] = SocketInode(connection.get());
  return absl::OkStatus();
}

absl::StatusOr<ClientServer::User*> ClientServer::UserFor(uid_t uid) {
  if (const auto found = users_.find(uid); found != users_.end()) return &found->second;
  if (users_.size() == kMaxUsers) RetireIdle();
  if (users_.size() < kMaxUsers) {
    RDMAD_ASSIGN_OR_RETURN(auto server,
                           GrpcServer::ForCaller(access::Principal{.uid = uid}, backends_));
    return &(users_[uid] = User{std::move(server)});
  }
  if (refused_.server == nullptr) {
    const absl::Status refusal = absl::ResourceExhaustedError(absl::StrCat(
        "client.sock serves ", kMaxUsers, " users, its limit; connect again when one has gone"));
    RDMAD_ASSIGN_OR_RETURN(refused_.server, GrpcServer::ForCaller(refusal, backends_));
  }
  return &refused_;
}

void ClientServer::RetireIdle() {
  for (auto user = users_.begin(); user != users_.end();) {
    auto& inodes = user->second.inodes;
    while (!inodes.empty() && SocketInode(inodes.begin()->first) != inodes.begin()->second) {
      inodes.erase(inodes.begin());
    }
    if (!inodes.empty()) {
      ++user;
      continue;
    }
    retirer_.Post([server = std::move(user->second.server)]() mutable { server.reset(); });
    user = users_.erase(user);
  }
}

}  // namespace rdmad::rpc
