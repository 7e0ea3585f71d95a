#include "rdmad/client.h"

#include <fcntl.h>
#include <grpc/grpc.h>
#include <grpcpp/channel.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "dataplane/base/text.h"
#include "dataplane/os/run_directory.h"
#include "dataplane/os/unix_socket.h"
#include "sdk/cpp/explain.h"
#include "sdk/cpp/remote_link.h"

namespace rdmad {
namespace {

absl::Status NoAnswerError(const std::string& directory) {
  return absl::DeadlineExceededError(
      absl::StrCat("the daemon in ", Quote(directory),
                   " did not answer in time; check that it is not suspended, and see its log"));
}

absl::StatusOr<os::Descriptor> ConnectToAttachSocket(const std::string& directory) {
  absl::StatusOr<os::Descriptor> socket = os::ConnectToPacketSocket(directory + os::kAttachSocket);
  switch (socket.status().code()) {
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kFailedPrecondition:  // Part of the path is not a directory.
      return absl::UnavailableError(absl::StrCat(
          "the daemon is not running in ", Quote(directory),
          "; start `rdmad`, or name its run directory with --run-dir or RDMAD_RUN_DIR"));
    case absl::StatusCode::kPermissionDenied:
      return absl::PermissionDeniedError(
          absl::StrCat("user ", geteuid(), " has no permission to use the daemon in ",
                       Quote(directory), "; join the group that owns its sockets, or use sudo"));
    default:
      return socket;
  }
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& path) {
  std::string target = "unix:";  // A URI, in which a path's own % ? and # would mean something.
  for (const char c : path) absl::StrAppendFormat(&target, "%%%02x", static_cast<uint8_t>(c));
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  // A new client must not inherit the back-off of one that lost an earlier daemon.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

struct Client::Connection {
  std::unique_ptr<sdk::RemoteLink> remote;  // If set, there is no directory and no attach.sock.
  std::string directory;
  std::shared_ptr<grpc::Channel> channel;
  std::string token;
  std::mutex attach_mutex;  // Keeps each reply with its request.
  os::Descriptor attach;
};

absl::Status ToStatus(const v1::ItemStatus& item) {
  return {static_cast<absl::StatusCode>(item.code()), item.message()};
}

absl::StatusOr<ClientOptions> CompleteOptions(ClientOptions options) {
  if (!options.run_directory.empty() && !options.server.empty()) {
    return absl::InvalidArgumentError(
        "a run directory and a server name two daemons; give --run-dir or --server, not both");
  }
  const bool from_environment = options.run_directory.empty() && options.server.empty();
  if (from_environment) options.server = Environment("RDMAD_SERVER");
  if (options.server.empty()) {
    if (!options.tls_directory.empty()) {
      return absl::InvalidArgumentError(
          "a TLS directory is only for a server; add --server HOST:PORT, or leave out --tls-dir");
    }
    if (options.run_directory.empty()) options.run_directory = os::ClientRunDirectory();
    return options;
  }
  const std::string source = from_environment ? "RDMAD_SERVER" : "--server";
  RDMAD_RETURN_IF_ERROR(tls::ParseHostPort(source, options.server).status());
  if (options.tls_directory.empty()) options.tls_directory = Environment("RDMAD_TLS_DIR");
  if (options.tls_directory.empty()) {
    return absl::InvalidArgumentError(
        source +
        " needs a certificate, since TCP is always mutual TLS; give --tls-dir DIR or "
        "RDMAD_TLS_DIR, with a folder from `rdmactl cert issue`");
  }
  return options;
}

absl::StatusOr<Client> Client::Connect(const ClientOptions& options) {
  RDMAD_ASSIGN_OR_RETURN(const ClientOptions complete, CompleteOptions(options));
  // Never undone: after a large write, gRPC's shutdown can block for ten seconds.
  static std::once_flag started;
  std::call_once(started, grpc_init);

  Client client;
  client.connection_ = std::make_shared<Connection>();
  RDMAD_RETURN_IF_ERROR(complete.server.empty() ? client.ConnectLocally(complete)
                                                : client.ConnectRemotely(complete));
  const Connection& connection = *client.connection_;
  client.stubs_ = std::make_shared<Stubs>(
      v1::Admin::NewStub(connection.channel), v1::Directory::NewStub(connection.channel),
      v1::Endpoints::NewStub(connection.channel), v1::Resources::NewStub(connection.channel));
  return client;
}

absl::Status Client::ConnectLocally(const ClientOptions& options) {
  Connection& connection = *connection_;
  connection.directory = options.run_directory;

  // Also without a session, because errno tells the causes apart and gRPC does not.
  RDMAD_ASSIGN_OR_RETURN(os::Descriptor attach, ConnectToAttachSocket(connection.directory));
  if (options.session) {
    connection.attach = std::move(attach);
    RDMAD_ASSIGN_OR_RETURN(const Attachment hello, Attach(rings::AttachKind::kHello, 0));
    connection.token = hello.reply.text.data();
  }

  const std::string admin = connection.directory + os::kAdminSocket;
  const bool may_administer = faccessat(AT_FDCWD, admin.c_str(), W_OK, AT_EACCESS) == 0;
  connection.channel =
      OpenChannel(may_administer ? admin : connection.directory + os::kClientSocket);
  return absl::OkStatus();
}

absl::Status Client::ConnectRemotely(const ClientOptions& options) {
  Connection& connection = *connection_;
  RDMAD_ASSIGN_OR_RETURN(connection.remote,
                         sdk::RemoteLink::Connect(options.server, options.tls_directory));
  connection.channel = connection.remote->channel();
  if (options.session) {
    RDMAD_ASSIGN_OR_RETURN(connection.token, connection.remote->OpenSession());
  }
  return absl::OkStatus();
}

std::unique_ptr<grpc::ClientContext> Client::NewContext(Deadline deadline) const {
  auto context = std::make_unique<grpc::ClientContext>();
  if (!connection_->token.empty()) {
    context->AddMetadata(rings::kSessionMetadataKey, connection_->token);
  }
  if (deadline != kNoDeadline) {
    context->set_deadline(std::chrono::system_clock::now() + (deadline - Deadline::clock::now()));
  }
  return context;
}

absl::Status Client::Translate(const grpc::Status& status) const {
  const grpc::StatusCode code = status.error_code();
  const sdk::RemoteLink* link = connection_->remote.get();
  if (code == grpc::DEADLINE_EXCEEDED) {
    return link ? link->NoAnswerError() : NoAnswerError(connection_->directory);
  }
  // The daemon uses these codes too, but then it is still there.
  if ((code == grpc::UNAVAILABLE || code == grpc::CANCELLED) &&
      (connection_->channel->GetState(false) != GRPC_CHANNEL_READY ||
       !(link ? link->Diagnose() : ConnectToAttachSocket(connection_->directory).status()).ok())) {
    return DaemonGoneError();
  }
  return {static_cast<absl::StatusCode>(code), status.error_message()};
}

absl::StatusOr<Attachment> Client::Attach(rings::AttachKind kind, uint64_t handle) const {
  if (remote()) return sdk::NeedsSharedMemoryError("mapping an object");
  const os::Descriptor& socket = connection_->attach;
  if (!socket.valid()) {
    return absl::FailedPreconditionError(
        "this client has no session; connect with ClientOptions::session set");
  }
  const std::lock_guard lock(connection_->attach_mutex);
  const rings::AttachRequest request{.kind = kind, .handle = handle};
  if (!os::SendPacket(socket, std::as_bytes(std::span(&request, 1))).ok()) return DaemonGoneError();

  pollfd readable{.fd = socket.get(), .events = POLLIN};
  if (TEMP_FAILURE_RETRY(poll(&readable, 1, std::chrono::milliseconds(kCallTimeout).count())) < 1) {
    shutdown(socket.get(), SHUT_RDWR);  // A late reply would be taken for the next request's.
    return NoAnswerError(connection_->directory);
  }
  Attachment attachment;
  rings::AttachReply& reply = attachment.reply;
  auto packet = os::ReceivePacket(socket, std::as_writable_bytes(std::span(&reply, 1)));
  if (!packet.ok() || packet->size == 0) return DaemonGoneError();
  reply.text.back() = '\0';
  if (reply.code != 0) {
    return absl::Status(static_cast<absl::StatusCode>(reply.code), reply.text.data());
  }
  attachment.descriptors = std::move(packet->descriptors);
  return attachment;
}

int Client::session_descriptor() const {
  return remote() ? connection_->remote->session_descriptor() : connection_->attach.get();
}

absl::Status Client::DaemonGoneError() const {
  if (remote()) return connection_->remote->GoneError();
  return absl::UnavailableError(absl::StrCat("the daemon in ", Quote(connection_->directory),
                                             " has stopped; start it again, then reconnect"));
}

bool Client::remote() const { return connection_->remote != nullptr; }

std::shared_ptr<grpc::ChannelInterface> Client::channel() const { return connection_->channel; }

const std::string& Client::run_directory() const { return connection_->directory; }

}  // namespace rdmad
