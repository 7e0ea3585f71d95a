#include "server/rpc/attach_server.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include "absl/strings/str_cat.h"
#include "dataplane/os/errors.h"
#include "dataplane/os/unix_socket.h"

namespace rdmad::rpc {
namespace {

void SetText(rings::AttachReply& reply, absl::string_view text) {
  text.copy(reply.text.data(), reply.text.size() - 1);
}

absl::Status CheckRequest(const rings::AttachRequest& request, size_t size) {
  if (size >= sizeof request.version && request.version != rings::kVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("the client speaks ring version ", request.version, " and the daemon version ",
                     rings::kVersion, "; use the client library of the daemon's release"));
  }
  if (size == sizeof request) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("an attach request has ", sizeof request,
                                                 " bytes; use the client library to send one"));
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
  const absl::Status status = socket.valid() ? poller_.Add(socket.get(), socket.get())
                                             : os::LastError("cannot accept a client");
  if (status.ok()) {
    const int key = socket.get();
    connections_[key].socket = std::move(socket);
    return;
  }
  spdlog::error("{}", std::string(status.message()));
  // The listener stays readable, and would otherwise keep this thread spinning.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
}

bool AttachServer::Answer(Connection& connection) {
  std::array<rings::AttachRequest, 2> buffer;  // The second shows a request that is too long.
  const rings::AttachRequest& request = buffer.front();
  const ssize_t size = recv(connection.socket.get(), buffer.data(), sizeof buffer, 0);
  if (size <= 0) return false;

  rings::AttachReply reply;
  std::vector<int> descriptors;
  resources::Attachment attachment;
  const absl::Status status = [&]() -> absl::Status {
    RDMAD_RETURN_IF_ERROR(CheckRequest(request, size));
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
    ucred peer{};
    socklen_t size = sizeof peer;
    if (getsockopt(connection.socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
      return os::LastError("cannot tell who the client is");
    }
    connection.admin = peer.uid == 0 || peer.uid == geteuid();
    connection.session = owners_.Open(absl::StrCat("uid ", peer.uid, ", pid ", peer.pid));
  }
  return connection.session->token;
}

absl::StatusOr<resources::Attachment> AttachServer::Attach(const Connection& connection,
                                                           const rings::AttachRequest& request) {
  if (!connection.session) {
    return absl::FailedPreconditionError("there is no session yet; send a hello first");
  }
  const resources::Caller caller{connection.session->owner, connection.admin};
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
  if (!node.mapped().session) return;
  closers_.Post([this, session = *node.mapped().session] { owners_.Close(session); });
}

}  // namespace rdmad::rpc
