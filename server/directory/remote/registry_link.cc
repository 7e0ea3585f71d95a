#include "server/directory/remote/registry_link.h"

#include <grpcpp/create_channel.h>

#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/os/socket_target.h"

namespace rdmad::rpc {

RegistryLink::RegistryLink(std::string socket_path) : place_(std::move(socket_path)) {}

RegistryLink::RegistryLink(tls::HostPort where, std::shared_ptr<tls::WatchedFiles> files)
    : place_(ToString(where)), where_(std::move(where)), files_(std::move(files)) {}

std::shared_ptr<RegistryLink::Stub> RegistryLink::Current() {
  const std::lock_guard lock(mutex_);
  if (stub_ == nullptr) stub_ = v1::Registry::NewStub(OpenChannel());
  return stub_;
}

void RegistryLink::Discard(const std::shared_ptr<Stub>& stub) {
  const std::lock_guard lock(mutex_);
  if (stub_ == stub) stub_.reset();
}

void RegistryLink::DiscardIfOutdated() {
  const std::lock_guard lock(mutex_);
  if (files_ != nullptr && files_->Current() != stub_files_) stub_.reset();
}

std::shared_ptr<grpc::Channel> RegistryLink::OpenChannel() {
  grpc::ChannelArguments arguments;
  if (files_ != nullptr) {
    // An idle feed would otherwise never notice a partition.
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 5'000);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    stub_files_ = files_->Current();
    return tls::OpenChannel(where_, stub_files_, tls::Server::kDaemon, arguments);
  }
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A shared subchannel would bring the last channel's back-off with it.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto target = std::make_shared<os::SocketTarget>(place_);
  const auto channel =
      grpc::CreateCustomChannel(target->uri(), grpc::InsecureChannelCredentials(), arguments);
  return {channel.get(), [channel, target](grpc::Channel*) {}};
}

absl::Status RegistryLink::Explain(const absl::Status& failure) {
  switch (failure.code()) {
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kResourceExhausted:
    case absl::StatusCode::kUnauthenticated:
      return Unavailable(std::string(failure.message()));
    case absl::StatusCode::kUnimplemented:
      return Unavailable(files_ == nullptr
                             ? "that socket does not serve daemons; give --directory an admin.sock"
                             : "that is no rdmad; for etcd, give --directory etcd:https://" +
                                   place_);
    case absl::StatusCode::kDeadlineExceeded:
      return Unavailable(absl::StrCat("no answer in time; check ",
                                      files_ == nullptr ? "" : "the network and its firewall, and ",
                                      "that its daemon is not frozen or overloaded"));
    default:
      return Unavailable(files_ == nullptr ? ExplainSocket(failure) : ExplainTls());
  }
}

absl::Status RegistryLink::Unavailable(const std::string& reason) const {
  return absl::UnavailableError(
      absl::StrCat("cannot reach the directory at ", Quote(place_), ": ", reason));
}

std::string RegistryLink::ExplainSocket(const absl::Status& failure) const {
  std::error_code ignored;
  if (std::filesystem::is_directory(place_, ignored)) {
    return "that is a folder; give --directory the admin.sock in it";
  }
  // gRPC ends a long message with the system's reason.
  const std::string message(failure.message());
  const size_t colon = message.rfind(": ");
  return absl::StrCat(colon == std::string::npos ? message : message.substr(colon + 2),
                      "; start the rdmad that holds it, as the same user, or correct --directory");
}

std::string RegistryLink::ExplainTls() {
  // Many daemons that retry must not double the handshakes of a server that is coming back.
  constexpr std::chrono::seconds kDiagnosisLasts{3};
  const std::lock_guard lock(diagnosis_mutex_);
  if (std::chrono::steady_clock::now() >= diagnosis_ends_) {
    diagnosis_ = tls::Diagnose(where_, files_->Current(), tls::Server::kDaemon);
    diagnosis_ends_ = std::chrono::steady_clock::now() + kDiagnosisLasts;
  }
  return diagnosis_.ok() ? "the connection broke; if this lasts, see that daemon's log"
                         : std::string(diagnosis_.message());
}

}  // namespace rdmad::rpc
