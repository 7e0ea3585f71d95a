#include "rdmad/client.h"

#include <fcntl.h>
#include <grpcpp/channel.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/os/run_directory.h"
#include "common/os/socket_target.h"
#include "common/rings/attach.h"
#include "sdk/cpp/c_types.h"
#include "sdk/cpp/process.h"
#include "sdk/cpp/remote_link.h"
#include "sdk/cpp/retry.h"

namespace rdmad {
namespace {

absl::Status NoAnswerError(const std::string& directory) {
  return absl::DeadlineExceededError(
      absl::StrCat("the daemon in ", Quote(directory),
                   " did not answer in time; check that it is not suspended, and see its log"));
}

absl::Status CheckDaemon(const std::string& directory) {
  return sdk::FromC(rdmad_daemon_check(directory.c_str()));
}

std::shared_ptr<grpc::Channel> OpenLocalChannel(const std::string& directory,
                                                os::SocketTarget& target) {
  const std::string admin = directory + os::kAdminSocket;
  const bool may_administer = faccessat(AT_FDCWD, admin.c_str(), W_OK, AT_EACCESS) == 0;
  target = os::SocketTarget(may_administer ? admin : directory + os::kClientSocket);
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  // A new client must not inherit the back-off of one that lost an earlier daemon.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(target.uri(), grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

struct Client::Connection {
  ClientOptions options;                    // Complete.
  std::unique_ptr<sdk::RemoteLink> remote;  // If set, there is no run directory and no `session`.
  std::unique_ptr<rdmad_session, decltype(&rdmad_session_free)> session{nullptr,
                                                                        rdmad_session_free};
  std::string token;
  pid_t process = getpid();

  std::once_flag grpc_started;
  os::SocketTarget target;
  std::shared_ptr<grpc::Channel> channel;
  Stubs stubs;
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
  if (from_environment) options.server = os::Environment("RDMAD_SERVER");
  if (options.server.empty()) {
    if (!options.tls_directory.empty()) {
      return absl::InvalidArgumentError(
          "a TLS directory is only for a server; add --server HOST:PORT, or leave out --tls-dir");
    }
    if (options.run_directory.empty()) options.run_directory = rdmad_default_run_directory();
    return options;
  }
  const std::string source = from_environment ? "RDMAD_SERVER" : "--server";
  RDMAD_RETURN_IF_ERROR(tls::ParseHostPort(source, options.server).status());
  if (options.tls_directory.empty()) options.tls_directory = os::Environment("RDMAD_TLS_DIR");
  if (options.tls_directory.empty()) {
    return absl::InvalidArgumentError(
        source +
        " needs a certificate, since TCP is always mutual TLS; give --tls-dir DIR or "
        "RDMAD_TLS_DIR, with a folder from `rdmactl cert issue`");
  }
  return options;
}

Client::Client(const ClientOptions& options)
    : connection_(new Connection{options}, [](const Connection* connection) {
        if (connection->process == getpid()) delete connection;
      }) {}

absl::StatusOr<Client> Client::Connect(const ClientOptions& options) {
  RDMAD_ASSIGN_OR_RETURN(const ClientOptions complete, CompleteOptions(options));
  Client client(complete);
  if (!complete.server.empty()) {
    RDMAD_RETURN_IF_ERROR(client.ConnectRemotely());
  } else if (complete.session) {
    rdmad_session* session = nullptr;
    RDMAD_RETURN_IF_ERROR(sdk::FromC(rdmad_session_open(complete.run_directory.c_str(), &session)));
    return client.WithSession(session);
  } else {
    RDMAD_RETURN_IF_ERROR(
        CheckDaemon(complete.run_directory));  // It tells causes apart, and gRPC does not.
  }
  return client;
}

Client Client::WithSession(rdmad_session* session) const {
  Client client(connection_->options);
  client.connection_->session.reset(session);
  client.connection_->token = rdmad_session_token(session);
  return client;
}

absl::StatusOr<Client> Client::Reconnect(Deadline deadline) const {
  RDMAD_RETURN_IF_ERROR(CheckProcess());
  pollfd ended{.fd = session_descriptor()};
  if (ended.fd >= 0 && poll(&ended, 1, 0) == 0) return *this;
  for (sdk::Retry retry(deadline);;) {
    absl::StatusOr<Client> client = Connect(connection_->options);
    // A daemon that is starting has a session to give before it answers calls.
    absl::Status status = client.status();
    if (status.ok())
      status = client->Call(&v1::Admin::Stub::GetStatus, v1::GetStatusRequest()).status();
    if (status.ok()) return client;
    if (!absl::IsUnavailable(status) || !retry.Pause()) return status;
  }
}

absl::Status Client::ConnectRemotely() {
  RDMAD_RETURN_IF_ERROR(sdk::StartGrpc());
  Connection& connection = *connection_;
  const ClientOptions& options = connection.options;
  RDMAD_ASSIGN_OR_RETURN(connection.remote,
                         sdk::RemoteLink::Connect(options.server, options.tls_directory));
  if (options.session) {
    RDMAD_ASSIGN_OR_RETURN(connection.token, connection.remote->OpenSession());
  }
  return absl::OkStatus();
}

const Client::Connection& Client::WithGrpc() const {
  Connection& connection = *connection_;
  std::call_once(connection.grpc_started, [&] {
    sdk::StartGrpc().IgnoreError();  // Calls have checked, and stubs are the caller's risk.
    connection.channel = remote() ? connection.remote->channel()
                                  : OpenLocalChannel(run_directory(), connection.target);
    connection.stubs = {
        v1::Admin::NewStub(connection.channel), v1::Directory::NewStub(connection.channel),
        v1::Endpoints::NewStub(connection.channel), v1::Resources::NewStub(connection.channel)};
  });
  return connection;
}

std::unique_ptr<grpc::ClientContext> Client::NewContext(Deadline deadline) const {
  const std::string& token = WithGrpc().token;
  auto context = std::make_unique<grpc::ClientContext>();
  if (!token.empty()) context->AddMetadata(rings::kSessionMetadataKey, token);
  if (deadline != kNoDeadline) {
    context->set_deadline(std::chrono::system_clock::now() + (deadline - Deadline::clock::now()));
  }
  return context;
}

absl::Status Client::Translate(const grpc::Status& status) const {
  const grpc::StatusCode code = status.error_code();
  const sdk::RemoteLink* link = connection_->remote.get();
  if (code == grpc::DEADLINE_EXCEEDED) {
    return link ? link->NoAnswerError() : NoAnswerError(run_directory());
  }
  // The daemon uses these codes too, but then it is still there.
  if ((code == grpc::UNAVAILABLE || code == grpc::CANCELLED) &&
      (WithGrpc().channel->GetState(false) != GRPC_CHANNEL_READY ||
       !(link ? link->Diagnose() : CheckDaemon(run_directory())).ok())) {
    return DaemonGoneError();
  }
  return {static_cast<absl::StatusCode>(code), status.error_message()};
}

bool Client::ShouldRepeat(const grpc::ClientContext& context, const grpc::Status& status,
                          int repeats) const {
  constexpr int kMaxRepeats = 8;
  const grpc::StatusCode code = status.error_code();
  if (remote() || repeats >= kMaxRepeats ||
      (code != grpc::UNAVAILABLE && code != grpc::CANCELLED) ||
      context.GetServerTrailingMetadata().contains(rings::kAnsweredMetadataKey)) {
    return false;
  }
  const rdmad_session* session = connection_->session.get();
  return session != nullptr ? rdmad_session_check(session) == RDMAD_OK
                            : CheckDaemon(run_directory()).ok();
}

absl::StatusOr<rdmad_session*> Client::session() const {
  if (remote()) return sdk::NeedsSharedMemoryError("mapping an object");
  if (connection_->session != nullptr) return connection_->session.get();
  return absl::FailedPreconditionError(
      "this client has no session; connect with ClientOptions::session set");
}

int Client::session_descriptor() const {
  if (remote()) return connection_->remote->session_descriptor();
  return std::max(-1, rdmad_session_descriptor(connection_->session.get()));
}

absl::Status Client::CheckProcess() const {
  if (connection_->process == getpid()) return sdk::CheckNotForked();
  return absl::FailedPreconditionError(
      "this client was connected before the process forked, and belongs to the parent; connect "
      "again "
      "in the child");
}

const Client::Stubs& Client::stubs() const { return WithGrpc().stubs; }

absl::Status Client::DaemonGoneError() const {
  if (remote()) return connection_->remote->GoneError();
  return absl::UnavailableError(absl::StrCat("the daemon in ", Quote(run_directory()),
                                             " has stopped; start it again, then reconnect"));
}

bool Client::remote() const { return connection_->remote != nullptr; }

std::shared_ptr<grpc::ChannelInterface> Client::channel() const { return WithGrpc().channel; }

const std::string& Client::run_directory() const { return connection_->options.run_directory; }

}  // namespace rdmad
