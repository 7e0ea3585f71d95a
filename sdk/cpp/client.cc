#include "rdmad/client.h"

#include <fcntl.h>
#include <grpc/grpc.h>
#include <grpcpp/channel.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <mutex>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "dataplane/base/text.h"
#include "dataplane/os/run_directory.h"
#include "dataplane/os/unix_socket.h"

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
  // Never undone: after a large write, gRPC's shutdown can block for ten seconds.
  static std::once_flag started;
  std::call_once(started, grpc_init);

  std::string target = "unix:";  // A URI, in which a path's own % ? and # would mean something.
  for (const char c : path) absl::StrAppendFormat(&target, "%%%02x", static_cast<uint8_t>(c));
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  // A new client must not inherit the back-off of one that lost an earlier daemon.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

struct Client::Connection {
  std::string directory;
  std::shared_ptr<grpc::Channel> channel;
  std::string token;
  std::mutex attach_mutex;  // Keeps each reply with its request.
  os::Descriptor attach;
};

absl::Status ToStatus(const v1::ItemStatus& item) {
  return {static_cast<absl::StatusCode>(item.code()), item.message()};
}

absl::StatusOr<Client> Client::Connect(const ClientOptions& options) {
  Client client;
  client.connection_ = std::make_shared<Connection>();
  Connection& connection = *client.connection_;
  connection.directory =
      options.run_directory.empty() ? os::ClientRunDirectory() : options.run_directory;

  // Also without a session, because errno tells the causes apart and gRPC does not.
  RDMAD_ASSIGN_OR_RETURN(os::Descriptor attach, ConnectToAttachSocket(connection.directory));
  if (options.session) {
    connection.attach = std::move(attach);
    RDMAD_ASSIGN_OR_RETURN(const Attachment hello, client.Attach(rings::AttachKind::kHello, 0));
    connection.token = hello.reply.text.data();
  }

  const std::string admin = connection.directory + os::kAdminSocket;
  const bool may_administer = faccessat(AT_FDCWD, admin.c_str(), W_OK, AT_EACCESS) == 0;
  connection.channel =
      OpenChannel(may_administer ? admin : connection.directory + os::kClientSocket);
  client.stubs_ = std::make_shared<Stubs>(
      v1::Admin::NewStub(connection.channel), v1::Directory::NewStub(connection.channel),
      v1::Endpoints::NewStub(connection.channel), v1::Resources::NewStub(connection.channel));
  return client;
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
  if (code == grpc::DEADLINE_EXCEEDED) return NoAnswerError(connection_->directory);
  // The daemon uses these codes too, but then it is still there.
  if ((code == grpc::UNAVAILABLE || code == grpc::CANCELLED) &&
      (connection_->channel->GetState(false) != GRPC_CHANNEL_READY ||
       !ConnectToAttachSocket(connection_->directory).ok())) {
    return DaemonGoneError();
  }
  return {static_cast<absl::StatusCode>(code), status.error_message()};
}

absl::StatusOr<Attachment> Client::Attach(rings::AttachKind kind, uint64_t handle) const {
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

int Client::session_descriptor() const { return connection_->attach.get(); }

absl::Status Client::DaemonGoneError() const {
  return absl::UnavailableError(absl::StrCat("the daemon in ", Quote(connection_->directory),
                                             " has stopped; start it again, then reconnect"));
}

const std::string& Client::run_directory() const { return connection_->directory; }

}  // namespace rdmad
