#include "server/rpc/attach_server.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/os/errors.h"
#include "common/os/packets.h"
#include "common/os/unix_socket.h"

namespace rdmad::rpc {
namespace {

void SetText(rings::AttachReply& reply, absl::string_view text) {
  text.copy(reply.text.data(), reply.text.size() - 1);
}

}  // namespace

absl::StatusOr<std::unique_ptr<AttachServer>> AttachServer::Create(endpoints::Owners& owners,
                                                                   const AttachService& service,
                                                                   uint64_t max_connections) {
  std::unique_ptr<AttachServer> server(new AttachServer(owners, service, max_connections));
  RDMAD_ASSIGN_OR_RETURN(server->poller_, os::Poller::Create());
  return server;
}

AttachServer::~AttachServer() {
  Pause();
  while (!connections_.empty()) Close(connections_.begin()->first);
}

absl::Status AttachServer::Resume(std::span<const os::Descriptor> listeners) {
  if (thread_.joinable()) return absl::OkStatus();
  for (const resources::Session& session : std::exchange(ended_sessions_, {}))
    Post(workers_, "", [this, session] { owners_.Close(session); });
  for (const os::Descriptor& listener : listeners) {
    RDMAD_RETURN_IF_ERROR(poller_.Add(listener.get(), listener.get()));
    listeners_.push_back(listener.get());
  }
  stopping_ = false;
  thread_ = std::thread(&AttachServer::Serve, this);
  return absl::OkStatus();
}

void AttachServer::Pause() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  poller_.Interrupt();
  thread_.join();
  for (const int listener : std::exchange(listeners_, {})) poller_.Remove(listener);
}

void AttachServer::Carry(os::Snapshot& snapshot) {
  std::vector<std::shared_ptr<Connection>> connections;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [socket, connection] : connections_) connections.push_back(connection);
  }
  connections.resize(snapshot.Count(connections.size()));
  for (std::shared_ptr<Connection>& each : connections) {
    if (snapshot.loading()) each = std::make_shared<Connection>();
    snapshot(each->principal, each->description, each->accepted, each->pid, each->session);
    if (each->accepted) snapshot.File(each->socket);
    if (!snapshot.loading() || !snapshot.ok()) continue;
    if (each->session) owners_.Claim(each->session->token, each->principal);
    if (!each->accepted) {
      if (each->session) ended_sessions_.push_back(*each->session);
    } else if (const absl::Status added = Add(each); added.ok()) {
      ++connections_by_uid_[*each->principal.uid];
    } else {
      snapshot.Fail(std::string(added.message()));
    }
  }
}

void AttachServer::Post(runtime::FairExecutor& executor, const std::string& owner,
                        std::function<void()> task) {
  ++tasks_;
  executor.Post(owner, [this, task = std::move(task)] {
    task();
    --tasks_;
  });
}

absl::StatusOr<os::Descriptor> AttachServer::Connect(const access::Principal& principal,
                                                     const std::string& description) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return os::LastError("cannot make a socket pair");
  }
  os::Descriptor client(ends[0]);
  RDMAD_RETURN_IF_ERROR(Add(std::shared_ptr<Connection>(
      new Connection{os::Descriptor(ends[1]), principal, description})));
  return client;
}

absl::Status AttachServer::Add(std::shared_ptr<Connection> connection) {
  const int socket = connection->socket.get();
  const std::lock_guard lock(mutex_);
  RDMAD_RETURN_IF_ERROR(poller_.Add(socket, socket));
  connections_[socket] = std::move(connection);
  return absl::OkStatus();
}

void AttachServer::Serve() {
  const auto find = [this](int socket) {
    const std::lock_guard lock(mutex_);
    return connections_.at(socket);
  };
  while (!stopping_) {
    for (const epoll_event& event : poller_.Wait(-1)) {
      if (event.data.u64 == os::Poller::kInterrupted) continue;
      const auto socket = static_cast<int>(event.data.u64);
      if (std::ranges::count(listeners_, socket) != 0) {
        Accept(socket);
      } else if (!Answer(find(socket))) {
        Close(socket);
      }
    }
  }
}

void AttachServer::Accept(int listener) {
  os::Descriptor socket(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket.valid() && (errno == EAGAIN || errno == ECONNABORTED)) return;
  ucred peer{};
  socklen_t size = sizeof peer;
  const bool known =
      socket.valid() && getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
  if (known && connections_by_uid_[peer.uid] >= max_connections_) return;
  const tls::Role role =
      access::CanReachAdminSocket(peer.uid) ? tls::Role::kAdmin : tls::Role::kClient;
  const absl::Status status = known ? Add(std::shared_ptr<Connection>(new Connection{
                                          std::move(socket),
                                          {role, peer.uid},
                                          absl::StrCat("uid ", peer.uid, ", pid ", peer.pid),
                                          /*accepted=*/true,
                                          peer.pid}))
                                    : os::LastError("cannot accept a client");
  const bool was_failing = std::exchange(failing_, !status.ok());
  if (status.ok()) {
    ++connections_by_uid_[peer.uid];
    return;
  }
  if (!was_failing) spdlog::error("{}", std::string(status.message()));
  // The listener stays readable, and would otherwise keep this thread spinning.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
}

bool AttachServer::Answer(const std::shared_ptr<Connection>& connection) {
  std::array<std::byte, kMaxAttachRequestBytes + 1> buffer;  // To see one that is too long.
  std::vector<os::Descriptor> files;
  iovec part{buffer.data(), buffer.size()};
  const ssize_t size = os::ReceivePacket(connection->socket.get(), {&part, 1}, files);
  // To close a client's file can block, for as long as its own file system likes.
  const absl::Cleanup close_elsewhere = [&] {
    if (files.empty()) return;
    workers_.Post(
        OwnerOf(connection->principal),
        [unwanted = std::make_shared<decltype(files)>(std::move(files))] { unwanted->clear(); });
  };
  if (size <= 0) return false;

  AttachAnswer answer;
  const auto refuse = [&](const absl::Status& status) {
    Reply(*connection, 0, status, answer);
    return false;
  };
  absl::StatusOr<ParsedAttachRequest> request = ParseAttachRequest(std::span(buffer).first(size));
  if (!request.ok()) return refuse(request.status());
  if (request->kind == rings::AttachKind::kHello) {
    const absl::Status status = Greet(*connection, answer);
    return status.ok() ? Reply(*connection, request->id, status, answer) : refuse(status);
  }
  if (!connection->session) {
    return refuse(absl::FailedPreconditionError("there is no session yet; send a hello first"));
  }

  const AttachService::Client client{connection->principal, connection->session->owner};
  if (const std::optional<absl::Status> status = service_.AnswerAtOnce(client, *request, answer)) {
    return Reply(*connection, request->id, *status, answer);
  }
  if (++connection->slow_requests > rings::kMaxAttachRequests) {
    return refuse(absl::ResourceExhaustedError(absl::StrCat(
        "more than ", rings::kMaxAttachRequests, " requests have no reply yet; wait for those")));
  }
  if (request->kind == rings::AttachKind::kAdopt) {
    request->file = std::make_shared<os::Descriptor>(files.empty() ? os::Descriptor()
                                                                   : std::move(files.front()));
  }
  Post(request->kind == rings::AttachKind::kAwaitPeer ? lookups_ : workers_,
       OwnerOf(client.principal), [this, connection, client, request = *request] {
         AttachAnswer late;
         const absl::Status status = service_.AnswerSlowly(client, request, late);
         --connection->slow_requests;
         if (!Reply(*connection, request.id, status, late))
           shutdown(connection->socket.get(), SHUT_RDWR);
       });
  return true;
}

absl::Status AttachServer::Greet(Connection& connection, AttachAnswer& answer) {
  if (!connection.session) {
    RDMAD_ASSIGN_OR_RETURN(connection.session, owners_.Open(connection.description,
                                                            &connection.principal, connection.pid));
  }
  SetText(answer.reply, connection.session->token);
  return absl::OkStatus();
}

// It fails for a client that does not read its replies, which ends its session.
bool AttachServer::Reply(const Connection& connection, uint64_t id, const absl::Status& status,
                         AttachAnswer& answer) {
  if (!status.ok()) {
    answer = {.reply = {.code = status.raw_code()}};
    SetText(answer.reply, status.message());
  }
  answer.reply.id = id;
  answer.body.insert(0, reinterpret_cast<const char*>(&answer.reply), sizeof answer.reply);
  std::vector<int> descriptors;
  descriptors.reserve(answer.descriptors.size());
  for (const os::Descriptor& each : answer.descriptors) descriptors.push_back(each.get());
  return os::SendPacket(connection.socket, std::as_bytes(std::span(answer.body)), descriptors).ok();
}

void AttachServer::Close(int socket) {
  std::unique_lock lock(mutex_);
  poller_.Remove(socket);
  const std::shared_ptr<Connection> connection = connections_.extract(socket).mapped();
  lock.unlock();
  shutdown(socket, SHUT_RDWR);  // A worker may hold it open for a while.
  if (connection->accepted && --connections_by_uid_[*connection->principal.uid] == 0) {
    connections_by_uid_.erase(*connection->principal.uid);
  }
  if (!connection->session) return;
  Post(workers_, "", [this, session = *connection->session] { owners_.Close(session); });
}

}  // namespace rdmad::rpc
