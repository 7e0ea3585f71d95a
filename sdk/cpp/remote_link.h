// A client's connection to a daemon over TCP, and its session there.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "common/os/descriptor.h"
#include "common/tls/connection.h"

namespace rdmad::sdk {

// Safe from any thread, once it is set up.
class RemoteLink {
 public:
  // Waits until the daemon has accepted our certificate.
  static absl::StatusOr<std::unique_ptr<RemoteLink>> Connect(const std::string& server,
                                                             const std::string& tls_directory);

  // At most once. Returns the token.
  absl::StatusOr<std::string> OpenSession();
  // Hangs up when the session ends.
  int session_descriptor() const { return session_alive_.get(); }

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  // Whether a new connection would work, and if not, why.
  absl::Status Diagnose() const;
  absl::Status GoneError() const;
  absl::Status NoAnswerError() const;

 private:
  RemoteLink(tls::HostPort where, std::string tls_directory, const tls::Files& files);

  // One OpenSession call, to its end. It has `on_token` judge the answer.
  grpc::Status HoldSession(const std::stop_token& stop, const std::string& earlier_token,
                           const std::function<bool(const std::string&)>& on_token);
  // Shows the daemon each new certificate, so that the session outlasts the old one.
  void Renew(const std::stop_token& stop, const std::string& token);

  const tls::HostPort where_;
  const tls::Files files_;  // Of `channel_`.
  mutable tls::WatchedFiles newest_files_;
  std::shared_ptr<grpc::Channel> channel_;
  os::Descriptor session_alive_;
  mutable std::mutex mutex_;
  grpc::Status session_end_;
  std::jthread session_;
  std::jthread renewer_;
};

}  // namespace rdmad::sdk
