#include "sdk/cpp/remote_link.h"

#include <fcntl.h>
#include <grpcpp/support/channel_arguments.h>

#include <array>
#include <condition_variable>
#include <future>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/os/errors.h"
#include "common/rings/attach.h"
#include "common/tls/identity.h"
#include "rdmad/client.h"

namespace rdmad::sdk {
namespace {

grpc::ChannelArguments RemoteArguments() {
  constexpr int kPingMilliseconds = 10'000;  // A daemon allows a ping every 5 s.
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kPingMilliseconds);
  return arguments;
}

bool BecomesReady(grpc::Channel& channel) {
  const auto deadline = std::chrono::system_clock::now() + std::chrono::seconds(4);
  while (true) {
    const grpc_connectivity_state state = channel.GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_READY) return true;
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE) return false;
    if (!channel.WaitForStateChange(state, deadline)) return false;
  }
}

}  // namespace

RemoteLink::RemoteLink(tls::HostPort where, std::string tls_directory, const tls::Files& files)
    : where_(std::move(where)), files_(files), newest_files_(std::move(tls_directory), files) {}

absl::StatusOr<std::unique_ptr<RemoteLink>> RemoteLink::Connect(const std::string& server,
                                                                const std::string& tls_directory) {
  constexpr int kAttempts = 3;
  RDMAD_ASSIGN_OR_RETURN(const tls::HostPort where, tls::ParseHostPort("the server", server));
  RDMAD_ASSIGN_OR_RETURN(const tls::Files files, tls::LoadFiles(tls_directory));
  RDMAD_RETURN_IF_ERROR(tls::ReadIdentity(files.chain).status());
  std::unique_ptr<RemoteLink> link(new RemoteLink(where, tls_directory, files));
  // If nothing is found wrong, the daemon has only just started, or was busy.
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    link->channel_ = tls::OpenChannel(where, files, tls::Server::kDaemon, RemoteArguments());
    if (BecomesReady(*link->channel_)) return link;
    RDMAD_RETURN_IF_ERROR(link->Diagnose());
  }
  return absl::UnavailableError(
      absl::StrCat("the server at ", ToString(where),
                   " accepts TLS but no gRPC connection; check the port, and see its log"));
}

grpc::Status RemoteLink::HoldSession(const std::stop_token& stop, const std::string& earlier_token,
                                     const std::function<bool(const std::string&)>& on_token) {
  grpc::ClientContext call;
  if (!earlier_token.empty()) call.AddMetadata(rings::kSessionMetadataKey, earlier_token);
  const std::stop_callback cancel(stop, [&] { call.TryCancel(); });
  const auto stream = v1::Endpoints::NewStub(channel_)->OpenSession(&call);
  // While it waits in Read, this thread also answers the daemon's pings.
  for (v1::Session session; stream->Read(&session);) {
    if (!on_token(session.token())) call.TryCancel();
  }
  return stream->Finish();
}

absl::StatusOr<std::string> RemoteLink::OpenSession() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return os::LastError("cannot make a pipe");
  session_alive_ = os::Descriptor(ends[0]);
  std::promise<std::optional<std::string>> promise;
  auto token = promise.get_future();
  session_ =
      std::jthread([this, promise = std::move(promise),
                    closed_last = os::Descriptor(ends[1])](const std::stop_token& stop) mutable {
        std::string ours;
        grpc::Status end;
        // After an upgrade the successor keeps the session for us. Any other daemon gives a new
        // one.
        for (bool held = true; held;) {
          held = false;
          end = HoldSession(stop, ours, [&](const std::string& given) {
            if (ours.empty()) promise.set_value(ours = given);
            return held = given == ours;
          });
          held = held && end.error_code() == grpc::UNAVAILABLE && BecomesReady(*channel_);
        }
        const std::lock_guard lock(mutex_);
        session_end_ = end;
        if (ours.empty()) promise.set_value(std::nullopt);
      });
  if (token.wait_for(kCallTimeout) != std::future_status::ready) return NoAnswerError();
  const std::optional<std::string> value = token.get();
  if (!value) return GoneError();
  renewer_ = std::jthread([this, value](const std::stop_token& stop) { Renew(stop, *value); });
  return *value;
}

void RemoteLink::Renew(const std::stop_token& stop, const std::string& token) {
  using namespace std::chrono_literals;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any pause;
  for (tls::Files shown = files_;
       !pause.wait_for(lock, stop, 500ms, [&] { return stop.stop_requested(); });) {
    const tls::Files files = newest_files_.Current();
    if (files == shown) continue;
    grpc::ClientContext call;
    call.AddMetadata(rings::kSessionMetadataKey, token);
    call.set_deadline(std::chrono::system_clock::now() + 5s);
    const std::stop_callback cancel(stop, [&] { call.TryCancel(); });
    v1::DaemonStatus ignored;
    const auto channel = tls::OpenChannel(where_, files, tls::Server::kDaemon, RemoteArguments());
    if (v1::Admin::NewStub(channel)->GetStatus(&call, {}, &ignored).ok()) shown = files;
  }
}

absl::Status RemoteLink::Diagnose() const {
  return tls::Diagnose(where_, newest_files_.Current(), tls::Server::kDaemon);
}

absl::Status RemoteLink::GoneError() const {
  {
    const std::lock_guard lock(mutex_);
    const grpc::StatusCode code = session_end_.error_code();
    if (code != grpc::OK && code != grpc::UNAVAILABLE && code != grpc::CANCELLED) {
      return {static_cast<absl::StatusCode>(code), session_end_.error_message()};
    }
  }
  const absl::Status cause = Diagnose();
  return absl::UnavailableError(absl::StrCat(
      "the daemon at ", ToString(where_), " has stopped, or the connection to it was lost",
      cause.ok() ? "; it answers again, so reconnect" : ": ", cause.message()));
}

absl::Status RemoteLink::NoAnswerError() const {
  return absl::DeadlineExceededError(
      absl::StrCat("the daemon at ", ToString(where_),
                   " did not answer in time; check the network, and see its log"));
}

}  // namespace rdmad::sdk
