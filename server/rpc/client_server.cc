#include "server/rpc/client_server.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/os/errors.h"
#include "server/rpc/connection_limit.h"

namespace rdmad::rpc {
namespace {

constexpr std::chrono::milliseconds kRetirementInterval{5000};

absl::StatusOr<os::Descriptor> ListenOnStreamSocket(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  unlink(path.c_str());
  os::Descriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!listener.valid() ||
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return absl::UnavailableError(
        std::string(os::LastError("cannot listen on " + Quote(path)).message()) +
        "; remove what is there, or choose another --run-dir");
  }
  return listener;
}

// Zero unless it is an open socket.
ino_t SocketInode(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ClientServer>> ClientServer::Start(const std::string& path,
                                                                  const Backends& backends) {
  std::unique_ptr<ClientServer> server(new ClientServer(backends));
  RDMAD_ASSIGN_OR_RETURN(server->listener_, ListenOnStreamSocket(path));
  RDMAD_ASSIGN_OR_RETURN(server->poller_, os::Poller::Create());
  RDMAD_RETURN_IF_ERROR(server->poller_.Add(server->listener_.get(), 0));
  server->thread_ = std::thread(&ClientServer::Serve, server.get());
  return server;
}

ClientServer::~ClientServer() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  poller_.Interrupt();
  thread_.join();
  retirer_.Drain();
}

void ClientServer::Serve() {
  os::Clock::time_point next_retirement = os::Clock::now() + kRetirementInterval;
  while (true) {
    poller_.Wait(users_.empty() ? -1 : kRetirementInterval.count());
    if (stopping_) return;
    if (const absl::Status status = Accept(); !status.ok()) {
      spdlog::error("{}", std::string(status.message()));
      // The listener stays readable, and would otherwise keep this thread spinning.
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    if (os::Clock::now() < next_retirement) continue;
    RetireIdle();
    next_retirement = os::Clock::now() + kRetirementInterval;
  }
}

absl::Status ClientServer::Accept() {
  const os::Descriptor connection(
      accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!connection.valid() && (errno == EAGAIN || errno == ECONNABORTED)) return absl::OkStatus();
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!connection.valid() ||
      getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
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
