#include "server/rpc/attach_server.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include "absl/strings/str_cat.h"
#include "common/os/errors.h"
#include "common/os/unix_socket.h"
#include "server/rpc/attach_request.h"
#include "server/rpc/connection_limit.h"

namespace rdmad::rpc {
namespace {

void SetText(rings::AttachReply& reply, absl::string_view text) {
  text.copy(reply.text.data(), reply.text.size() - 1);
}

}  // namespace

absl::StatusOr<std::unique_ptr<AttachServer>> AttachServer::Start(const std::string& path,
                                                                  endpoints::Owners& owners,
                                                                  resources::Manager& manager) {
  std::unique_ptr<AttachServer> server(new AttachServer(owners, manager));
  RDMAD_ASSIGN_OR_RETURN(server->listener_, os::ListenOnPacketSocket(path));
  RDMAD_ASSIGN_OR_RETURN(server->poller_, os::Poller::Create());
  RDMAD_RETURN_IF_ERROR(server->poller_.Add(server->listener_.get(), server->listener_.get()));
  server->thread_ = std::thread(&AttachServer::Serve, server.get());
  return server;
}

AttachServer::~AttachServer() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  poller_.Interrupt();
  thread_.join();
}

void AttachServer::Serve() {
  while (!stopping_) {
    for (const epoll_event& event : poller_.Wait(-1)) {
      if (event.data.u64 == os::Poller::kInterrupted) continue;
      const auto socket = static_cast<int>(event.data.u64);
      if (socket == listener_.get()) {
        Accept();
      } else if (!Answer(connections_.at(socket))) {
        Close(socket);
      }
    }
  }
  while (!connections_.empty()) Close(connections_.begin()->first);
}

void AttachServer::Accept() {
  os::Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket.valid() && (errno == EAGAIN || errno == ECONNABORTED)) return;
  ucred peer{};
  socklen_t size = sizeof peer;
  const bool known =
      socket.valid() && getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
  if (known && connections_by_uid_[peer.uid] >= MaxConnections(manager_)) return;
  const absl::Status status =
      known ? poller_.Add(socket.get(), socket.get()) : os::LastError("cannot accept a client");
  if (status.ok()) {
    ++connections_by_uid_[peer.uid];
    Connection& connection = connections_[socket.get()];
    connection.socket = std::move(socket);
    connection.peer = peer;
    return;
  }
  spdlog::error("{}", std::string(status.message()));
  // The listener stays readable, and would otherwise keep this thread spinning.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
}

bool AttachServer::Answer(Connection& connection) {
  std::array<std::byte, sizeof(rings::AttachRequest) + 1> buffer;  // To see one that is too long.
  const ssize_t size = recv(connection.socket.get(), buffer.data(), sizeof buffer, 0);
  if (size <= 0) return false;

  rings::AttachReply reply;
  std::vector<int> descriptors;
  resources::Attachment attachment;
  const absl::Status status = [&]() -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(const rings::AttachRequest request,
                           ParseAttachRequest(std::span(buffer).first(size)));
    if (request.kind == rings::AttachKind::kHello) {
      RDMAD_ASSIGN_OR_RETURN(const std::string token, Greet(connection));
      SetText(reply, token);
      return absl::OkStatus();
    }
    RDMAD_ASSIGN_OR_RETURN(attachment, Attach(connection, request));
    reply.bytes = attachment.memory->mapping.bytes().size();
    reply.queue_id = attachment.queue_id;
    reply.depth = attachment.depth;
    reply.receive_depth = attachment.receive_depth;
    descriptors.push_back(attachment.file.get());
    if (attachment.wake_socket.valid()) descriptors.push_back(attachment.wake_socket.get());
    return absl::OkStatus();
  }();
  reply.code = status.raw_code();
  if (!status.ok()) SetText(reply, status.message());
  // This fails for a client that does not read its replies, which ends its session.
  return os::SendPacket(connection.socket, std::as_bytes(std::span(&reply, 1)), descriptors).ok();
}

absl::StatusOr<std::string> AttachServer::Greet(Connection& connection) {
  if (!connection.session) {
    const std::string account = absl::StrCat("uid ", connection.peer.uid);
    RDMAD_ASSIGN_OR_RETURN(
        connection.session,
        owners_.Open(absl::StrCat(account, ", pid ", connection.peer.pid), account));
  }
  return connection.session->token;
}

absl::StatusOr<resources::Attachment> AttachServer::Attach(const Connection& connection,
                                                           const rings::AttachRequest& request) {
  if (!connection.session) {
    return absl::FailedPreconditionError("there is no session yet; send a hello first");
  }
  const resources::Caller caller{connection.session->owner,
                                 connection.peer.uid == 0 || connection.peer.uid == geteuid()};
  switch (request.kind) {
    case rings::AttachKind::kMemoryRegion:
      return manager_.Attach(caller, resources::Kind::kMemoryRegion, request.handle);
    case rings::AttachKind::kCompletionQueue:
      return manager_.Attach(caller, resources::Kind::kCompletionQueue, request.handle);
    case rings::AttachKind::kQueuePair:
      return manager_.Attach(caller, resources::Kind::kQueuePair, request.handle);
    default:
      return absl::InvalidArgumentError(
          absl::StrCat("attach request kind ", static_cast<uint32_t>(request.kind),
                       " is unknown; use the client library to send one"));
  }
}

void AttachServer::Close(int socket) {
  poller_.Remove(socket);
  const auto node = connections_.extract(socket);
  const uid_t uid = node.mapped().peer.uid;
  if (--connections_by_uid_[uid] == 0) connections_by_uid_.erase(uid);
  if (!node.mapped().session) return;
  closers_.Post([this, session = *node.mapped().session] { owners_.Close(session); });
}

}  // namespace rdmad::rpc
