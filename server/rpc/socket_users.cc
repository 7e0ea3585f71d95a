#include "server/rpc/socket_users.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "absl/strings/numbers.h"
#include "common/os/errors.h"

namespace rdmad::rpc {
namespace {

constexpr std::chrono::seconds kQuarantine{30};

// Zero unless it is an open socket.
ino_t SocketInode(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

absl::StatusOr<os::Descriptor> SocketUsers::Admit(os::Descriptor connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return os::LastError("cannot accept a client");
  }
  const std::lock_guard lock(mutex_);
  if (open_[peer.uid] >= max_connections_ || Clock::now() - noticed_at_ > std::chrono::seconds(1))
    NoticeClosed();
  if (open_[peer.uid] >= max_connections_) return os::Descriptor();

  const auto is_anothers = [&](int number) {
    const auto known = by_descriptor_.find(number);
    return known != by_descriptor_.end() && known->second.uid != peer.uid;
  };
  while (is_anothers(connection.get())) {
    int lowest = connection.get();
    while (is_anothers(lowest)) ++lowest;
    os::Descriptor higher(fcntl(connection.get(), F_DUPFD_CLOEXEC, lowest));
    if (!higher.valid()) return os::LastError("cannot accept a client");
    connection = std::move(higher);
  }
  by_descriptor_[connection.get()] = {peer.uid, SocketInode(connection.get())};
  ++open_[peer.uid];
  return connection;
}

uid_t SocketUsers::UidOf(const os::Descriptor& connection) {
  const std::lock_guard lock(mutex_);
  return by_descriptor_.at(connection.get()).uid;
}

bool SocketUsers::IsConnected(uid_t uid) {
  const std::lock_guard lock(mutex_);
  return open_.contains(uid);
}

void SocketUsers::NoticeClosed() {
  noticed_at_ = Clock::now();
  open_.clear();
  for (auto& [descriptor, each] : by_descriptor_) {
    if (each.inode == 0) continue;
    if (each.inode == SocketInode(descriptor)) {
      ++open_[each.uid];
    } else {
      each = {.uid = each.uid, .closed_at = noticed_at_};
    }
  }
  std::erase_if(by_descriptor_, [&](const auto& each) {
    return each.second.inode == 0 && noticed_at_ - each.second.closed_at > kQuarantine;
  });
}

absl::StatusOr<access::Principal> SocketUsers::Identify(const grpc::ServerContextBase& context) {
  const std::string peer = context.peer();
  int descriptor = -1;
  if (peer.starts_with("fd:") && absl::SimpleAtoi(peer.substr(3), &descriptor)) {
    const std::lock_guard lock(mutex_);
    if (const auto found = by_descriptor_.find(descriptor); found != by_descriptor_.end())
      return access::Principal{.uid = found->second.uid};
  }
  return absl::UnauthenticatedError("the connection has closed; connect again");
}

}  // namespace rdmad::rpc
